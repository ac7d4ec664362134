"""Works out how a job was submitted from its script and accounting's SubmitLine.

The arguments in a SubmitLine were joined with spaces, and so have lost their quoting.
"""

import posixpath
import re
from collections.abc import Iterator

from slurmtui.base.text import encode
from slurmtui.model.job import Job
from slurmtui.model.launch import WRAPPED, Launch
from slurmtui.model.submission import OriginalSubmission, Submission
from slurmtui.schedulers.sbatch.options import (
    SCRIPT,
    directives,
    full_name,
    is_value_of,
    parse_options,
    read_options,
    takes_a_value,
    to_args,
    without,
)
from slurmtui.schedulers.sbatch.resources import without_rivals
from slurmtui.schedulers.slurm.sbatch import TAG_OPTION
from slurmtui.schedulers.submit_once import tag_in_path

_MAX_WORDS = 200
_MAX_WORDS_IN_A_PATH = 6
SCRIPT_ENDING = re.compile(r"\.(sh|bash|sbatch|batch|slurm|sl|job|sub|pbs|py)$")

_WRAP_OPTION = re.compile(" --wrap[ =]")
_FREE_TEXT = ("--comment", "--output", "--error", "--input", "--chdir", "--export", "--extra")
# These were for that one call, or are given anew.
_LEFT_OUT = ("--parsable", "--wait", "--quiet", "--verbose", "--chdir")


def without_name(line: str, job_name: str) -> str:
    """Returns the line without its --job-name, since the words of the name could pass for options."""
    return re.sub(rf" (-J ?|--job[-a-z]*[ =]){re.escape(job_name)}(?= |$)", "", line, count=1)


class SubmitLine:
    """A job's sbatch command line, split at spaces, and the ways in which it can be read."""

    def __init__(self, text: str, job_name: str) -> None:
        self._words = without_name(text, job_name).split(" ")[1 : 1 + _MAX_WORDS]
        wraps = (index for index, word in enumerate(self._words) if word.partition("=")[0] == "--wrap")
        self._wrap = next(wraps, len(self._words))

    @property
    def is_wrapped(self) -> bool:
        return self._wrap < len(self._words)

    def possible_scripts(self) -> list[str]:
        return list(dict.fromkeys(path for index in self._stray() for path in self._paths_from(index)))

    def values(self, option: str, script: str | None = None) -> list[str]:
        """Returns the values that the option may have had. Words after the script are its own arguments."""
        starts = [index for index in self._stray() if script in self._paths_from(index)]
        starts = starts or [index for index in self._stray() if SCRIPT_ENDING.search(self._words[index])]
        return self._values(option, range(min([*starts, self._wrap])))

    def values_after_wrap(self, option: str) -> list[str]:
        """Returns the option's values after --wrap, which may belong to the wrapped command instead."""
        return self._values(option, range(self._wrap + 1, len(self._words)))

    def _values(self, option: str, indexes: range) -> list[str]:
        found = []
        for index in reversed(indexes):
            word = self._words[index]
            name, attached, _ = word.partition("=") if word.startswith("--") else (word[:2], word[2:], "")
            if word.startswith("-") and full_name(name) == option:
                skipped = (len(name) + word.startswith("--")) if attached else 0
                paths = self._paths_from(index if attached else index + 1, indexes.stop)
                found += [path[skipped:] for path in reversed(paths)]
        return [value for value in found if value]

    def _stray(self) -> Iterator[int]:
        """Yields the index of each word that is no option, and need not be the beginning of one's value."""
        words = self._words[: self._wrap]
        for index, (before, word) in enumerate(zip(["", *words], words, strict=False)):
            if word and not word.startswith("-") and not takes_a_value(before):
                yield index

    def _paths_from(self, start: int, stop: int | None = None) -> list[str]:
        """Returns the paths that could begin at this word, the shortest first."""
        words = self._words[start:stop][:_MAX_WORDS_IN_A_PATH]
        count = next((at for at, word in enumerate(words) if at and re.match(r"-+\w", word)), len(words))
        return [" ".join(words[:length]) for length in range(1, count + 1)]


def split_line(line: str, job_name: str) -> tuple[list[str], str]:
    """Returns the options of a SubmitLine, and its command: a script with its arguments, or what is wrapped.

    Options after --wrap count as part of the command, which only the job's script can correct.
    """
    before, *wrapped = _WRAP_OPTION.split(without_name(line, job_name) if " " in job_name else line, 1)
    program, *words = before.split(" ")
    options, rest = _split(words)
    if not program.endswith("sbatch"):
        # srun has switches of its own, and names a job after its program.
        is_taken = len(options) > 1 and takes_a_value(options[-2]) is None and options[-1][:1] != "-"
        if is_taken and (options[-2] == "--pty" or posixpath.basename(options[-1]) == job_name):
            options, rest = options[:-1], [options[-1], *rest]
    elif rest and not _is_script(rest[0], job_name) and _ends_in_free_text(options):
        stray = (at for at in range(1, len(rest)) if not is_value_of(rest[at - 1], rest[at]))
        start = next((at for at in stray if _is_script(rest[at], job_name)), len(rest) if wrapped else 0)
        options, rest = options + rest[:start], rest[start:]
    if not rest:
        return options, "".join(wrapped)
    # With a script, --wrap was one of its arguments.
    return options, without_copy_folder(" --wrap ".join([" ".join(rest), *wrapped]))


def _option_name(word: str) -> str:
    return full_name(word.partition("=")[0] if word.startswith("--") else word[:2])


def _ends_in_free_text(options: list[str]) -> bool:
    """Whether the last option's value may have spaces, and so go on in the next words."""
    last = next((word for word in reversed(options) if word.startswith("-")), "")
    return _option_name(last) in _FREE_TEXT


def without_copy_folder(command: str) -> str:
    """Returns the command without the folder of the copy through which slurmtui submits a script."""
    path, space, arguments = command.partition(" ")
    return posixpath.basename(path) + space + arguments if tag_in_path(path) else command


def _is_script(word: str, job_name: str) -> bool:
    is_named = word.rpartition("/")[2] == job_name or SCRIPT_ENDING.search(word)
    return bool(is_named) and not word.startswith("-")


def parse_launch(job: Job, line: str, script: str) -> Launch:
    """Returns the job's command and options, from its SubmitLine and its script. Either may be empty."""
    if wrapped := WRAPPED.search(script):
        line = re.sub(rf" --wrap[ =]{re.escape(wrapped[1])}(?= |$)", "", line, count=1)
    options, command = split_line(line, job.name)
    listed = job.command or ""
    own = (word for word in options if word != "--parsable" and not word.startswith(TAG_OPTION))
    return Launch(
        command=wrapped[1] if wrapped else command or job.command,
        is_partial=not (line or wrapped) and (" " not in listed or listed.endswith("…")),
        options=" ".join(own),
    )


def parse_submission(
    job: Job, line: str | None, script: str, script_name: str | None, warnings: list[str]
) -> OriginalSubmission:
    """Returns how the job was submitted, with a warning for each part that is uncertain.

    `line` is the SubmitLine, and `script_name` the word in it that was found to be a script.
    """
    if line is None:
        warnings.append("Slurm does not have the command that submitted it, so its options are not known")
    whole = line or "sbatch"
    # What is known from elsewhere is taken out first, as it can hold spaces.
    line = without_name(whole, job.name)
    named = line != whole
    line = re.sub(rf" (-D ?|--chdir[ =]){re.escape(job.workdir or '/')}/?(?= |$)", "", line, count=1)
    if wrapped := WRAPPED.search(script):
        line = re.sub(rf" --wrap[ =]{re.escape(wrapped[1])}(?= |$)", "", line, count=1)
    options, script_name, arguments = _read_line(job, line, script_name, warnings, is_wrapped=bool(wrapped))
    file_name = posixpath.basename(script_name) or "job"
    # sbatch combined what we would take for rivals, such as --gpus here and --gpus-per-node in the script.
    in_script = read_options(directives(script), SCRIPT)
    remaining = without_rivals(in_script, read_options(options))
    options = [*to_args(opt for opt in in_script if opt not in remaining), *options]
    given_name = parse_options([*to_args(in_script), *options]).get("--job-name")
    first_name = job.name if named else given_name or (file_name if file_name != job.name else None)
    if named or (job.name != file_name and "--job-name" not in parse_options(options)):
        options.append(f"--job-name={job.name}")
    # Its script may name a folder that was relative to where sbatch was called.
    options += [f"--chdir={job.workdir}"] if re.search(r"(?m)^#SBATCH.* (-D|--chd)", script) else []
    submission = Submission(
        script=encode(script),
        file_name=file_name,
        workdir=job.workdir or "",
        native_options=tuple(options),
        arguments=tuple(arguments),
    )
    return OriginalSubmission(submission, tuple(warnings), first_name)


def _read_line(
    job: Job, line: str, script_name: str | None, warnings: list[str], *, is_wrapped: bool
) -> tuple[list[str], str, list[str]]:
    """Returns a SubmitLine's options, script and arguments. Adds a warning where lost quotes may matter."""
    before, _, after = f"{line} ".partition(f" {script_name} ") if script_name else (line, "", "")
    options, rest = _split(before.split(" ")[1:])
    options = without([word for word in options if not word.startswith(TAG_OPTION)], _LEFT_OUT)
    if script_name:
        arguments, strays = after.removesuffix(" ").split(" ") if after else [], rest
    else:
        script_name, *arguments = rest or [job.name]
        strays = rest if is_wrapped or (arguments and not SCRIPT_ENDING.search(script_name)) else []
    if strays or "" in options:
        warnings.append(
            "A value in its command has spaces, and Slurm does not keep the quotes: "
            + " ".join([*options, *strays])
        )
        options += strays
        arguments = arguments if after else []
    elif len(arguments) > 1:
        warnings.append(f"Slurm does not keep the quotes of its arguments: {' '.join(arguments)}")
    return options, script_name, arguments


def _split(words: list[str]) -> tuple[list[str], list[str]]:
    """Splits the words at the first that is neither an option nor its value."""
    words = words[:-1] if words[-1:] == [""] else words
    for index, (before, word) in enumerate(zip(["", *words], words, strict=False)):
        follows_a_new_switch = takes_a_value(before) is None and SCRIPT_ENDING.search(word)
        if word and not word.startswith("-") and (follows_a_new_switch or not is_value_of(before, word)):
            return words[:index], words[index:]
    return words, []
