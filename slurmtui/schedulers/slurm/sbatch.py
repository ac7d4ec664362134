"""Submitting a script."""

import re
from collections.abc import Sequence

from slurmtui.errors import ActionFailed, Unreachable, UsageError
from slurmtui.model.submission import Receipt, Submission
from slurmtui.remote.command import Command, Result, script
from slurmtui.schedulers.sbatch_options import refuse_stray_words

# sbatch retries a full queue for about two minutes.
_TIMEOUT = 180

# From stdin the job would be named "sbatch", so the script goes through a file of its own name.
_THROUGH_A_FILE = """
folder=$(mktemp -d) || exit
trap 'rm -rf "$folder"' EXIT
file=$folder/$1
shift
cat >"$file" && "$@" "$file" </dev/null
"""

_WITHHOLD_THE_ID = {
    **dict.fromkeys(("-Q", "--quiet"), "Leave it out."),
    **dict.fromkeys(("-W", "--wait"), "Use --follow instead."),
    "--test-only": "Use --dry-run to see what would be submitted.",
}

_JOB_ID = re.compile(r"^(?:Submitted batch job )?([0-9]+)(?:;\S+| on cluster \S+)?[ \t]*$", re.MULTILINE)


def check_options(options: Sequence[str]) -> None:
    refuse_stray_words(options)
    for option in options:
        if option in _WITHHOLD_THE_ID:
            raise UsageError(f"With {option}, sbatch gives no job id in time", hint=_WITHHOLD_THE_ID[option])


def command(submission: Submission) -> Command:
    sbatch = ("sbatch", "--parsable", *submission.native_options)
    if submission.path:
        argv, content = (*sbatch, submission.path), b""
    else:
        argv, content = script("submit", _THROUGH_A_FILE, submission.file_name, *sbatch), submission.script
    # SBATCH_WAIT would hold sbatch until the job ends. All else is the user's, and the job inherits it.
    return Command(argv, cwd=submission.workdir, unset=("SBATCH_WAIT",), input=content, timeout=_TIMEOUT)


def parse(result: Result, cluster: str) -> Receipt:
    ids = _JOB_ID.findall(result.output)
    lines = f"{_JOB_ID.sub('', result.output)}\n{result.complaint}".splitlines()
    notices = tuple(line for line in lines if line.strip())
    said = "\n".join(notices)
    if ids and result.status == 0:
        return Receipt(cluster, ids[-1], notices)
    look_first = f"Look at `slurmtui jobs -c {cluster}` before submitting again."
    if "Socket timed out" in said:
        raise Unreachable(f"sbatch timed out on {cluster}; the job may have been accepted", said, look_first)
    if "Unable to contact slurm controller" in said:
        raise Unreachable(f"Slurm's controller on {cluster} is not answering", said, "Try again later.")
    if result.status == 0:
        raise ActionFailed(f"sbatch on {cluster} gave no job id", said, look_first)
    raise ActionFailed(
        f"{cluster} refused the job", said, "Correct the script or its options, and submit again."
    )
