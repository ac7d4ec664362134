"""Finds the named numbers in one line of a log, with decimal commas and thousands separators too."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from slurmtui.services.metrics.series import Label, Metrics, role_of

NUMBER = r"[-+]?(?:(?:\d{1,40}(?:\.\d{0,40})?|\.\d{1,40})(?:e[-+]?\d{1,3})?|nan|inf(?:inity)?)"
WRAPPER = r"(?:tensor|array|np\.float\d\d|np\.int\d\d)\(\[?"

_WRAPPED = re.compile(rf"{WRAPPER}({NUMBER})\]?(?:\)|, [a-z])")
_NEGATIVE = re.compile(r"\((\d[\d.,]*)\)|(\d[\d.,]*)-")
_FRACTION = r"\d{1,40}(?:e[-+]?\d{1,3})?"
_SPACE = "[ '\u2019\xa0\u202f]"
_WRITTEN_WITH = {
    mark: re.compile(
        rf"[-+]?(?:\d{{1,40}}|[1-9]\d{{0,2}}(?:(?:{other}|{_SPACE})\d{{3}}){{1,9}})(?:[{mark}]{_FRACTION})?",
        re.IGNORECASE | re.ASCII,
    )
    for mark, other in ((".", ","), (",", r"\."))
}
_PLAIN = re.compile(NUMBER, re.IGNORECASE | re.ASCII)
_COUNT = re.compile(
    r"(?i)(?:.*[_/ ])?(?:(?:time)?steps?|iter(?:ation)?s?|tokens|samples|param(?:eter)?s|count)"
)

LONGEST_NAME = 80
SPLIT_KEYS = "split|phase|mode|stage|subset"

_FLAGS = re.IGNORECASE | re.ASCII
_ESCAPE = re.compile(r"\x1b\[[0-?]{0,64}[ -/]{0,4}[@-~]|\x1b\][^\x07\x1b]{0,4096}(?:\x07|\x1b\\)?")
_WRAPPER = f"(?:{WRAPPER})?"
# Many programs put only a space after these.
_WELL_KNOWN = r"(?:\w{1,30}[_/])?(?:loss|acc|accuracy|ppl|perplexity|lr|reward)|epoch|step|iter|iteration"
_WITH_COMMAS = r"[-+]?(?:\d{1,40}(?:,\d{1,40}){1,9}(?:\.\d{1,40})?|[1-9]\d{0,2}(?:\.\d{3}){1,9},\d{1,40})"
# As in betas=0.9,0.999, whose first item is not its value.
_MORE_ITEMS = rf"(?:,(?=-?\.?\d){NUMBER}){{1,99}}+(?![\w.:/-])"
_PAIR = re.compile(
    r"(?<![\w./?&-])(?=[a-z_])((?:(?:train(?:ing)?|val(?:id(?:ation)?)?|test|eval) )?"
    # With no space after a colon, a whole number is a port or a line of a file.
    rf"(?:[^\W\d][\w./@-]{{0,60}}+(?= {{0,8}}(?:=|: |:\t|:-?\d+\.\d|:-?0,\d|:nan))|(?:{_WELL_KNOWN})(?= )))"
    rf" {{0,8}}+[=:]?[ \t]{{0,12}}+(?:(?<=epoch )\[|(?<=step )\[|(?<=epoch: )\[)? {{0,6}}+{_WRAPPER}"
    rf"((?>(?=[-+\d.]++,\d){_WITH_COMMAS}(?:e[-+]?\d{{1,3}})?(?!\.?\d|,\d)|{NUMBER}(?:{_MORE_ITEMS})?))"
    r"(?:m?s)?(?!\w|[.:-]\w|%\|)",
    _FLAGS,
)
_IN_DICT = re.compile(
    rf"""(["'])((?:(?!\1).){{1,{LONGEST_NAME}}})\1\s*:\s*"""
    rf"""(?:(\{{)|(["']?){_WRAPPER}({NUMBER})\4(?=\s*[,}})\]]))?"""
    r"""|"(?:[^"\\]|\\.)*+"?|'(?:[^'\\]|\\.)*+'?|([{}])""",
    _FLAGS,
)

_EVALUATION = r"val(?:id(?:ation|ating|ate)?)?|test(?:ing)?|eval(?:uation|uating|uate)?"
_SPLIT = rf"train(?:ing)?|{_EVALUATION}"
_SPLIT_WORD = re.compile(
    rf"(?=[tvesmp])(?:(?<![\w./=-])|(?<![\w./-])(?:{SPLIT_KEYS})=)({_SPLIT})"
    # Not a path, and not a logger's name before its level.
    r"(?![\w/=-]|\.\w|\W{1,4}(?:info|debug|warning)\b)",
    _FLAGS,
)
_SPLIT_ITEM = re.compile(rf"""(?:{SPLIT_KEYS})["']: ?["'](\w+)["']""")
_IS_EVALUATION = re.compile(_EVALUATION, _FLAGS).fullmatch
_NAMES_A_SPLIT = re.compile(rf"(?<![a-z])(?:{_SPLIT})(?![a-z])", _FLAGS).search
# Words that nearly always tell one metric from another of the same name.
_IS_QUALIFIER = re.compile(
    r"gen(?:erator)?|disc(?:riminator)?|actor|critic|policy|value|teacher|student|ema|lm|aux|kl"
    r"|recon(?:struction)?|kinetic|potential|best|max|min|std|median|batch|(?:top|class|layer)[-_ ]?\d+",
    _FLAGS,
).fullmatch
_NEEDS_A_WORD = re.compile("rate|norm|scale|size|samples|value", _FLAGS).fullmatch
_MAKES_NO_AXIS = re.compile("per|best|max|warmup|skipped|nan|accumulation|remaining", _FLAGS).fullmatch
_IS_NO_LABEL = re.compile(
    r"info|debug|warn(?:ing)?|notice|root|main|__main__|with|the|an?|and|is|of|at|to|in|on|for|has"
    r"|done|finished|completed?|m?s|secs?|seconds|[kmg]i?b|(?:rank|node|worker|gpu|process)[-_]?\d*",
    _FLAGS,
).fullmatch
_CHANGES_NOTHING = re.compile(
    rf"avg|average|mean|current|running|final|last|new|epochs?|steps?|iter(?:ation)?s?|set|results|{_SPLIT}",
    _FLAGS,
).fullmatch
_IS_WELL_KNOWN = re.compile(_WELL_KNOWN, _FLAGS).fullmatch
_IS_SHARED = re.compile(r"lr|learning_rate", _FLAGS).fullmatch
_LAST_WORD = re.compile(r"(?<![\w./@=-])((?:top|class|layer) \d+|[a-z][\w-]{0,30}+)(:|\]:?)? +$", _FLAGS)
_HAS_THOUSANDS = re.compile(r"[1-9]\d{0,2}(?:,\d{3})+").fullmatch
_MAY_BE_LIST = re.compile(r"[-+]?\d+(?:,(?:0|[1-9]\d*))+").fullmatch
_NAMES_A_LIST = re.compile(
    r"(?:.*[_/.-])?(?:range|bounds|limits|shape|list|ids|gpus|devices|seeds|dims|sizes|layers|milestones"
    r"|(?:lr|decay|drop|milestone|eval|save)_(?:steps|iter(?:ation)?s|epochs))",
    _FLAGS,
).fullmatch
_NAMES_AN_AMOUNT = re.compile(
    r"(?:^|[_/.-])(?:[bfiqstuw]ps|per|throughput|speed|[mgtp]?flops|v?ram|mem(?:ory)?|rss|[kmg]i?b|bytes|time|ms"
    r"|elapsed|rew(?:ard)?|return|score|energy|cost|norm|loss|total|sum|mean|avg|num|vocab)(?:[_/.-]|$)"
    r"|/s(?:ec)?$",
    _FLAGS,
).search
_HAS_LEADING_ZERO = re.compile(r"[-+]?0,\d\d+").fullmatch
_ONLY_A_SPLIT = re.compile(
    rf"[\W\d]*+(?:(?:info|debug)\W++(?:(?:root|__main__)\W++)?)?"
    rf"({_SPLIT})(?: (?:set|results|metrics|phase))?\W*+",
    _FLAGS,
).fullmatch
_CONTEXT_LENGTH = 40


def clean_cell(cell: str) -> str:
    """Returns a table's cell without what a spreadsheet or PyTorch puts around a number."""
    text = unicodedata.normalize("NFKC", cell).replace("\u2212", "-").removesuffix("%").rstrip()
    if wrapped := _WRAPPED.match(text):
        return wrapped[1]
    negative = _NEGATIVE.fullmatch(text)
    return f"-{negative[1] or negative[2]}" if negative else text


@lru_cache(256)
def is_count(name: str) -> bool:
    """Whether the name is of a whole number, in which a comma can only separate thousands."""
    return bool(_COUNT.fullmatch(name)) and not re.search("(?i)per|time[_ ]", name)


def parse_number(text: str) -> dict[str, float]:
    """Returns the text's value for each decimal mark that fits it. Empty if it is no number."""
    found = {
        mark: float(re.sub(rf"[^-+\deE{mark}]", "", text).replace(",", "."))
        for mark, pattern in _WRITTEN_WITH.items()
        if pattern.fullmatch(text)
    }
    return found or ({".": float(text)} if _PLAIN.fullmatch(text) else {})


def decimal_mark(parsed: Iterable[dict[str, float]]) -> str:
    """Returns the decimal mark that the numbers prove, as 0,5 does and 1,200 does not. Empty if unsure."""
    marks = {mark for candidates in parsed if len(candidates) == 1 for mark in candidates}
    return marks.pop() if len(marks) == 1 else ""


def choose_value(name: str, text: str, candidates: dict[str, float], mark: str) -> float | None:
    """Returns the value that is meant, or None if a comma may begin either decimals or thousands."""
    if len(values := set(candidates.values())) < 2:
        return values.pop() if values else None
    if "," in text and is_count(name):
        return candidates["."]
    return candidates.get(mark or ("" if "," in text else "."))


def why_unclear(text: str) -> str:
    return f"the comma in {text} can be read in two ways"


class _Context(NamedTuple):
    """What the text between two numbers says of the second."""

    split: str = ""
    word: str = ""
    is_heading: bool = False
    """Whether the word has a colon or brackets, as in `Actor: loss=1`."""
    starts_field: bool = False


class _Naming(NamedTuple):
    names: tuple[str, ...]
    labels: dict[str, Label]


def split_alone(line: str) -> str:
    """Returns the split of a line such as `Validation:` or `== Test ==`. Empty for any other line."""
    found = _ONLY_A_SPLIT(_ESCAPE.sub("", line) if "\x1b" in line else line)
    return found[1] if found else ""


def is_evaluation(split: str) -> bool:
    return bool(_IS_EVALUATION(split))


def numbers_in(line: str, metrics: Metrics, split: str = "") -> dict[str, float]:
    """Returns a line's numbers by name, from `loss=0.41`, `loss: 0.41`, JSON or a Python dict.

    What is unclear is recorded in `metrics`. `split` is that of a heading above the line.
    """
    if "\x1b" in line:
        line = _ESCAPE.sub("", line)
    before, brace, rest = line.partition("{")
    in_dict = _from_dict(before, brace + rest, metrics, split) if brace else {}
    parts = _PAIR.split(before if in_dict else line)
    if len(parts) == 1:
        return in_dict
    # Without its timestamp, the text is likely to have been seen before.
    parts[0] = parts[0].lstrip("0123456789-:,. [")
    names, metrics.labels = _name_numbers(tuple(map(_context_of, parts[:-1:3])), tuple(parts[1::3]), split)
    texts = parts[2::3]
    if "," in "".join(texts):
        texts = [
            text.replace(",", "") if "," in text and _is_whole_number(name, text) else text
            for name, text in zip(names, texts, strict=True)
        ]
        if "," in "".join(texts):
            return drop_conflicts(_with_commas(names, parts[2::3], metrics), metrics) | in_dict
    values = dict(zip(names, map(float, texts), strict=True))
    if len(values) < len(names):
        values = drop_conflicts(list(zip(names, map(float, texts), strict=True)), metrics)
    return values | in_dict if in_dict else values


def drop_conflicts(pairs: list[tuple[str, float]], metrics: Metrics) -> dict[str, float]:
    """Returns the pairs as a dict, without the metrics that have two different values."""
    values = dict(pairs)
    if len(values) < len(pairs):
        for name in dict.fromkeys(name for name, value in pairs if repr(value) != repr(values[name])):
            if role_of(name) == "reading":
                del values[name]
                metrics.leave_out(name, "a line has it twice, with nothing to tell them apart")
    return values


def name_in_split(split: str, name: str) -> str:
    """Returns a metric's name in a split such as `val`. A bare name means training."""
    return _prefixed(split, name) if _IS_EVALUATION(split) else name


def names_a_split(name: str) -> bool:
    return bool(_NAMES_A_SPLIT(name))


def _prefixed(heading: str, name: str) -> str:
    stays = not heading or role_of(name) != "reading" or _NAMES_A_SPLIT(name) or _IS_SHARED(name)
    return name if stays else f"{heading}_{name}"


@lru_cache(1024)
def _context_of(text: str) -> _Context:
    lower = text.lower()
    splits = _SPLIT_WORD.findall(text) if "val" in lower or "test" in lower or "train" in lower else ()
    split = splits[-1] if splits else ""
    last = text[-2:-1]
    found = (last.isalnum() or last in ":]") and _LAST_WORD.search(text, max(0, len(text) - _CONTEXT_LENGTH))
    if not found or _IS_NO_LABEL(found[1]) or found[1] == "ERROR":
        return _Context(split)
    earlier = _LAST_WORD.search(text, max(0, found.start() - _CONTEXT_LENGTH), found.start())
    starts_field = not earlier or bool(earlier[2] or _IS_NO_LABEL(earlier[1]) or _CHANGES_NOTHING(earlier[1]))
    return _Context(split, found[1].replace(" ", "_"), bool(found[2]), starts_field)


@lru_cache(256)
def _name_numbers(contexts: tuple[_Context, ...], keys: tuple[str, ...], above: str) -> _Naming:
    if _IS_EVALUATION(above) and not contexts[0].split:
        contexts = (contexts[0]._replace(split=above), *contexts[1:])
    headings = _Headings(contexts)
    # `val loss: 0.4 acc: 0.9` is all of validation, but `loss: 0.3 val loss: 0.4 acc: 0.9` may not be.
    prefix_leads = not any(key.lower().startswith("train") for key in keys)
    names, longer, labels = [], [], []
    for (split, word, is_heading, starts_field), key in zip(contexts, keys, strict=True):
        prefix, _, bare = key.rpartition(" ")
        name, is_axis = key.replace(" ", "_"), role_of(bare) != "reading"
        split = prefix if prefix and prefix_leads else split
        split, word = headings.advance(prefix, split, word, is_heading=is_heading)
        if word and not is_heading and word != split and _is_part_of_name(word, key, is_axis=is_axis):
            name, word, is_axis = f"{word}_{name}", "", False
        prefix_leads &= is_axis
        names.append(_prefixed(headings.current, name))
        label = headings.label(split, word)
        longer.append(_prefixed(headings.current, f"{label}_{name}" if label and not is_axis else name))
        labels.append(None if is_axis else _label(word, key, starts_field=starts_field))
    counts = Counter(names)
    return _Naming(
        tuple(long if counts[name] > 1 else name for name, long in zip(names, longer, strict=True)),
        {name: found for name, found in zip(names, labels, strict=True) if found and counts[name] == 1},
    )


class _Headings:
    """The heading that a line's numbers are under, such as `val` or `Actor:`, from left to right."""

    def __init__(self, contexts: tuple[_Context, ...]) -> None:
        self.current = self._nearest = ""
        self._has_evaluation = any(_IS_EVALUATION(context.split) for context in contexts)

    def advance(self, prefix: str, split: str, word: str, *, is_heading: bool) -> tuple[str, str]:
        """Moves on to the next number. Returns its split and word, or neither if they became the heading."""
        if split:
            self.current = split if self._has_evaluation or _IS_EVALUATION(split) else ""
        if is_heading and _IS_QUALIFIER(word) and word.lower() != "batch":
            self.current = self._nearest = f"{split}_{word}" if split and self.current else word
            split = word = ""
        elif is_heading and _IS_QUALIFIER(self.current):
            self.current = ""
        self._nearest = prefix or split or word or self._nearest
        return split, word

    def label(self, split: str, word: str) -> str:
        """Returns the word that would distinguish this number from another of the same name."""
        if word and word != split:
            return word
        return self._nearest if self._nearest != self.current else ""


def _is_part_of_name(word: str, key: str, *, is_axis: bool) -> bool:
    """Whether the word before a key belongs to it, as in `best epoch`, `actor loss` and `grad norm`."""
    if is_axis:
        return bool(_MAKES_NO_AXIS(word))
    return bool(_IS_QUALIFIER(word) or (_NEEDS_A_WORD(key) and not _CHANGES_NOTHING(word)))


def _label(word: str, key: str, *, starts_field: bool) -> Label | None:
    lower = word.lower()
    if lower in ("avg", "average", "mean"):
        return Label(word, "mean", is_firm=True)
    if lower == "final":
        return Label(key=lower)
    # A message often ends in a loss, as in `Saved checkpoint loss=0.3`.
    is_firm = starts_field or not _IS_WELL_KNOWN(key)
    return Label(word, lower, is_firm) if word and not _CHANGES_NOTHING(word) else None


def _is_whole_number(name: str, text: str) -> bool:
    return bool(is_count(name) and _HAS_THOUSANDS(text)) and not (_NAMES_A_LIST(name) and _MAY_BE_LIST(text))


def _may_be_list(name: str, text: str, candidates: dict[str, float], metrics: Metrics) -> bool:
    """Whether the text may be a list, as gpus=0,1 and hidden=128,256 may, but not mem=12,345 or f1=0,80."""
    if not _MAY_BE_LIST(text):
        return False
    if _NAMES_A_LIST(name):
        return True
    if "." in candidates:
        # A curve that has passed 999 goes on.
        is_number = is_count(name) or _IS_WELL_KNOWN(name) or _NAMES_AN_AMOUNT(name) or name in metrics.series
        return not is_number
    return is_count(name) or not (_IS_WELL_KNOWN(name) or _HAS_LEADING_ZERO(text))


def _with_commas(names: tuple[str, ...], texts: list[str], metrics: Metrics) -> list[tuple[str, float]]:
    parsed = [parse_number(text) for text in texts]
    lists = [_may_be_list(*item, metrics) for item in zip(names, texts, parsed, strict=True)]
    # In a log, 1.234 has decimals unless another number shows that commas do that.
    has_point = any("." in text and "," not in text for text in texts)
    proved = decimal_mark(found for found, is_list in zip(parsed, lists, strict=True) if not is_list)
    metrics.has_decimal_commas |= proved == ","
    are_decimals = proved == "," or (metrics.has_decimal_commas and not has_point)
    mark = proved or ("." if has_point else "")
    pairs = []
    for name, text, candidates, is_list in zip(names, texts, parsed, lists, strict=True):
        may_be_list = is_list and (
            is_count(name) or _NAMES_A_LIST(name) or not are_decimals or "," not in candidates
        )
        value = None if may_be_list else choose_value(name, text, candidates, mark if "," in text else ".")
        if value is None:
            metrics.leave_out(name, why_unclear(text))
        else:
            pairs.append((name, value))
    return pairs


def _from_dict(before: str, text: str, metrics: Metrics, above: str) -> dict[str, float]:
    pairs = []
    path: list[str] = []
    for _, name, opens, _, number, brace in _IN_DICT.findall(text):
        if number:
            whole = "/".join(filter(None, (*path[-4:], name)))[-LONGEST_NAME:] if any(path) else name
            pairs.append((whole, float(number)))
        elif opens or brace == "{":
            path.append(name)
        elif brace and path:
            path.pop()
    item = ("val" in text or "test" in text) and _SPLIT_ITEM.search(text)
    if split := item[1] if item else (before and _context_of(before).split) or above:
        pairs = [(name_in_split(split, name), value) for name, value in pairs]
    return drop_conflicts(pairs, metrics)
