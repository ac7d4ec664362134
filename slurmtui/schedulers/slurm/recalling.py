"""Works out from what Slurm keeps how a job was submitted, and what of that is in doubt."""

import posixpath
import re

from slurmtui.model.job import Job
from slurmtui.model.submission import Recalled, Submission
from slurmtui.model.text import encode
from slurmtui.schedulers.sbatch_options import takes_a_value, without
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
    before, _, after = f"{line} ".partition(f" {script_name} ") if script_name else (line, "", "")
    options, rest = _split(before.split(" ")[1:])
    options = without([each for each in options if not each.startswith(TAG_OPTION)], _LEFT_OUT)
    if script_name:
        arguments, strays = after.removesuffix(" ").split(" ") if after else [], rest
    else:
        script_name, *arguments = rest or [job.name]
        strays = rest if wrapped or (arguments and not SCRIPT_ENDING.search(script_name)) else []
    if strays or "" in options:
        doubts.append(
            "A value in its command has spaces, and Slurm does not keep the quotes: "
            + " ".join([*options, *strays])
        )
        options += strays
        arguments = arguments if after else []
    elif len(arguments) > 1:
        doubts.append(f"Slurm does not keep the quotes of its arguments: {' '.join(arguments)}")
    file_name = posixpath.basename(script_name) or "job"
    if named or (job.name != file_name and "--job-name" not in " ".join(options)):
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
    return Recalled(submission, tuple(doubts))


def _split(words: list[str]) -> tuple[list[str], list[str]]:
    """At the first word that is neither an option nor its value."""
    words = words[:-1] if words[-1:] == [""] else words
    for index, (before, word) in enumerate(zip(["", *words], words, strict=False)):
        if word and not word.startswith("-") and not takes_a_value(before):
            return words[:index], words[index:]
    return words, []
