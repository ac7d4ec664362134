"""Works out from what Slurm keeps how a job was submitted, and what of that is in doubt."""

import posixpath
import re

from slurmtui.base.text import encode
from slurmtui.model.job import Job
from slurmtui.model.submission import Recalled, Submission
from slurmtui.schedulers.sbatch.options import (
    SCRIPT,
    directives,
    is_value_of,
    parse_options,
    read_options,
    takes_a_value,
    without,
    words_of,
)
from slurmtui.schedulers.sbatch.resources import without_rivals
from slurmtui.schedulers.slurm.sbatch import TAG_OPTION
from slurmtui.schedulers.slurm.submit_line import SCRIPT_ENDING, without_name

_WRAPPED = re.compile(r"# This script was created by sbatch --wrap\.\n\n(.*)\n", re.DOTALL)
# These were for that one call, or are given anew.
_LEFT_OUT = ("--parsable", "--wait", "--quiet", "--verbose", "--chdir")


def recalled(job: Job, line: str | None, script: str, script_name: str | None, doubts: list[str]) -> Recalled:
    """`line` is the SubmitLine, and `script_name` that of its words which was found to be a script."""
    if line is None:
        doubts.append("Slurm does not have the command that submitted it, so its options are not known")
    whole = line or "sbatch"
    # What is known from elsewhere is taken out first, as it can hold spaces.
    line = without_name(whole, job.name)
    named = line != whole
    line = re.sub(rf" (-D ?|--chdir[ =]){re.escape(job.workdir or '/')}/?(?= |$)", "", line, count=1)
    if wrapped := _WRAPPED.search(script):
        line = re.sub(rf" --wrap[ =]{re.escape(wrapped[1])}(?= |$)", "", line, count=1)
    options, script_name, arguments = _read_line(job, line, script_name, doubts, is_wrapped=bool(wrapped))
    file_name = posixpath.basename(script_name) or "job"
    # sbatch combined what we would take for rivals, such as --gpus here and --gpus-per-node in the script.
    in_script = read_options(directives(script), SCRIPT)
    kept = without_rivals(in_script, read_options(options))
    options = [*words_of(each for each in in_script if each not in kept), *options]
    given_name = parse_options([*words_of(in_script), *options]).get("--job-name")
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
    return Recalled(submission, tuple(doubts), first_name)


def _read_line(
    job: Job, line: str, script_name: str | None, doubts: list[str], *, is_wrapped: bool
) -> tuple[list[str], str, list[str]]:
    """The options, script and arguments of a SubmitLine. Adds to `doubts` where lost quotes may matter."""
    before, _, after = f"{line} ".partition(f" {script_name} ") if script_name else (line, "", "")
    options, rest = _split(before.split(" ")[1:])
    options = without([word for word in options if not word.startswith(TAG_OPTION)], _LEFT_OUT)
    if script_name:
        arguments, strays = after.removesuffix(" ").split(" ") if after else [], rest
    else:
        script_name, *arguments = rest or [job.name]
        strays = rest if is_wrapped or (arguments and not SCRIPT_ENDING.search(script_name)) else []
    if strays or "" in options:
        doubts.append(
            "A value in its command has spaces, and Slurm does not keep the quotes: "
            + " ".join([*options, *strays])
        )
        options += strays
        arguments = arguments if after else []
    elif len(arguments) > 1:
        doubts.append(f"Slurm does not keep the quotes of its arguments: {' '.join(arguments)}")
    return options, script_name, arguments


def _split(words: list[str]) -> tuple[list[str], list[str]]:
    """At the first word that is neither an option nor its value."""
    words = words[:-1] if words[-1:] == [""] else words
    for index, (before, word) in enumerate(zip(["", *words], words, strict=False)):
        follows_a_new_switch = takes_a_value(before) is None and SCRIPT_ENDING.search(word)
        if word and not word.startswith("-") and (follows_a_new_switch or not is_value_of(before, word)):
            return words[:index], words[index:]
    return words, []
