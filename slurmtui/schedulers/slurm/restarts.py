"""`max_restarts`: the lines by which a job requeues itself, so that nobody has to be watching."""

import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from importlib.resources import files

from slurmtui.base.text import encode
from slurmtui.errors import ActionFailed, Unreachable, WrongOption
from slurmtui.model.spec import RESTART_WARNING, Resources
from slurmtui.model.submission import Submission, SubmitResult
from slurmtui.remote.command import Command, Result
from slurmtui.schedulers.sbatch.request import EffectiveRequest
from slurmtui.schedulers.slurm.records import query

_START = '[ "$1" = --supervised ] || slurmtui_supervise'
_LONGEST_WARNING = 65535


def with_restarts(header: list[str], wanted: Resources) -> list[str]:
    """Returns a script's #SBATCH lines, with the options and the code that `max_restarts` needs."""
    if not wanted.max_restarts:
        return header
    warning = min(wanted.restart_warning or RESTART_WARNING, _LONGEST_WARNING)
    return [
        "#SBATCH --requeue",
        "#SBATCH --open-mode=append",
        # URG harms no shell that has yet to set its trap.
        f"#SBATCH --signal=B:URG@{warning}",
        *header,
        "",
        files(__package__).joinpath("restarts.sh").read_text(),
        f"{_START} {wanted.max_restarts} {warning}",
        "shift",
        "# The shell outlasts TERM until its command has exited, and then runs nothing more.",
        "trap 'exit 143' TERM",
    ]


def max_restarts(submission: Submission) -> int:
    """Returns its `max_restarts`, or 0."""
    found = re.search(encode(rf"\n{re.escape(_START)} (\d+) "), submission.script)
    return int(found[1]) if found else 0


def check_options(submission: Submission, request: EffectiveRequest) -> None:
    """Raises WrongOption if the job has `max_restarts`, and an option that forbids requeueing."""
    if max_restarts(submission) and (forbids := request.options.get("--no-requeue")):
        raise WrongOption(f"max_restarts cannot be used with {forbids.described}", hint="Remove one of them.")


async def require_requeueable(job: SubmitResult, ask: Callable[[Command], Awaitable[Result]]) -> None:
    """Cancels the new job and raises ActionFailed if the site has marked it as not to be requeued.

    No setting tells beforehand: `--requeue` overrides JobRequeue=0, and a site forbids it in a submit plugin.
    """
    options = (f"--jobs={job.job_id}", "--all", "--noheader", "--Format=Requeue")
    # The job exists, so losing the connection now must not fail its submit.
    with suppress(Unreachable):
        if "0" in (await ask(query("squeue", *options))).output.split():
            cancelled = await ask(query("scancel", job.job_id))
            if cancelled.status == 0:
                raise ActionFailed(
                    f"{job.cluster} forbids requeueing, which max_restarts needs, so {job.ref} was cancelled",
                    hint="Remove max_restarts, or try another partition or QOS.",
                )
