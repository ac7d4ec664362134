"""Reads numbers that may have a decimal comma or separated thousands."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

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


def bare(cell: str) -> str:
    """A table's cell without what a spreadsheet or PyTorch puts around a number."""
    text = unicodedata.normalize("NFKC", cell).replace("\u2212", "-").removesuffix("%").rstrip()
    if wrapped := _WRAPPED.match(text):
        return wrapped[1]
    negative = _NEGATIVE.fullmatch(text)
    return f"-{negative[1] or negative[2]}" if negative else text


@lru_cache(256)
def is_count(name: str) -> bool:
    """Whether it stands for a whole number, in which a comma can only separate thousands."""
    return bool(_COUNT.fullmatch(name)) and not re.search("(?i)per|time[_ ]", name)


def readings_of(text: str) -> dict[str, float]:
    """What the text stands for with each decimal mark that fits it. Empty if it is no number."""
    found = {
        mark: float(re.sub(rf"[^-+\deE{mark}]", "", text).replace(",", "."))
        for mark, pattern in _WRITTEN_WITH.items()
        if pattern.fullmatch(text)
    }
    return found or ({".": float(text)} if _PLAIN.fullmatch(text) else {})


def decimal_mark(several: Iterable[dict[str, float]]) -> str:
    """The one that these readings prove, as 0,5 does and 1,200 does not. Empty if none or both."""
    marks = {mark for readings in several if len(readings) == 1 for mark in readings}
    return marks.pop() if len(marks) == 1 else ""


def chosen(name: str, text: str, readings: dict[str, float], mark: str) -> float | None:
    """None where nothing tells whether a comma begins decimals or thousands."""
    if len(values := set(readings.values())) < 2:
        return values.pop() if values else None
    if "," in text and is_count(name):
        return readings["."]
    return readings.get(mark or ("" if "," in text else "."))


def why_unclear(text: str) -> str:
    return f"the comma in {text} can be read in two ways"
