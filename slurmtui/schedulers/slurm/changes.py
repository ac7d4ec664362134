"""The scancel and scontrol commands that change or signal jobs, and which jobs their errors are about."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from slurmtui.model.change import Change, Verb
from slurmtui.model.job import Job, State
from slurmtui.model.job_id import parent_id_of, records_under
from slurmtui.remote.command import Command, Result
from slurmtui.schedulers.slurm import ids
from slurmtui.schedulers.slurm.records import query

# `hold` by someone who is also an operator would be an administrator's hold.
_SCONTROL_COMMANDS = {Verb.HOLD: "uhold", Verb.RELEASE: "release", Verb.REQUEUE: "requeue"}

_ID = r"(?P<id>[0-9]+(?:[_+][][0-9,.%-]+)?)"
_ERROR_PATTERNS = (
    re.compile(rf"Kill job error on job id {_ID}: (?P<why>.+)"),
    re.compile(rf"^(?P<why>.+) for job {_ID}$"),
    re.compile(rf"^{_ID}: (?P<why>.+)"),
)

_GONE = "Invalid job id"
_DENIED = "Access/permission denied"
# An array's reply also lists the tasks that went well, and those that the change is not for.
_NO_REFUSAL = (
    *("No error", "Job/step already completing or completed", "Job has already finished"),
    *("Job is pending execution", _GONE),
)
_CLEARER_REASONS = {
    (Verb.RELEASE, _DENIED): "only its owner can release it, or an administrator if one held it",
    (Verb.SET_TIME_LIMIT, _DENIED): "only its owner can lower the limit, and only an administrator raise it",
    (Verb.REQUEUE, _GONE): "Slurm no longer has it in the queue, so it must be submitted again",
    (Verb.REQUEUE, "Requested operation is presently disabled"): "it is not requeueable (--no-requeue)",
}

# Slurm does these to every part of a heterogeneous job when it is given the first.
_SPREADS_FROM_FIRST_PART = (Verb.CANCEL, Verb.REQUEUE, Verb.SIGNAL)

# While some of an array waits, the controller signals a running task and yet answers "try again".
# scancel would then repeat the signal ten times, the first after 5 s, so it is ended before that.
_WITHOUT_RETRIES = """
sh -c 'echo $$; exec scancel "$@"' scancel "$@" 2>&1 | {
    read -r pid
    failed=1
    while IFS= read -r line; do
        case $line in
        *"Signal "*) failed=0 ;;
        *retrying*) [ -z "$pid" ] || { sleep 1; kill "$pid"; pid=; } ;;
        *) printf '%s\\n' "$line" >&2 ;;
        esac
    done
    exit $failed
}
"""
# scancel sends so many at once. Any more would wait for those, and never be sent.
_SCANCEL_THREADS = 10


def command(change: Change, job_ids: Sequence[str]) -> Command:
    """Returns the command for any change but a signal."""
    factor = _timeout_factor(job_ids)
    joined = ",".join(job_ids)
    match change.verb:
        case Verb.CANCEL:
            # Unless it is verbose, scancel is silent on most failures.
            return query("scancel", "--verbose", "--", *job_ids, timeout_factor=factor)
        case Verb.REQUEUE if not change.even_if_ended:
            return query("scontrol", "requeue", "Incomplete", joined, timeout_factor=factor)
        case Verb.DROP_DEPENDENCY:
            return query("scontrol", "update", f"JobId={joined}", "Dependency=", timeout_factor=factor)
        case Verb.SET_TIME_LIMIT:
            assert change.time_limit, "Slurm would treat 0 as no limit"
            limit = f"TimeLimit={-(-change.time_limit // 60)}"
            return query("scontrol", "update", f"JobId={joined}", limit, timeout_factor=factor)
    return query("scontrol", _SCONTROL_COMMANDS[change.verb], joined, timeout_factor=factor)


def cancel_pending(job_ids: Sequence[str]) -> list[Command]:
    """Returns the commands that cancel only pending jobs: hold, cancel, release.

    scancel picks by state from a list that it has fetched, and a job could start before it acts. A held one
    cannot. The release is for those that had started, which a requeue would else leave held.
    """
    return [
        command(Change(Verb.HOLD), job_ids),
        query("scancel", "--state=PENDING", "--", *job_ids, timeout_factor=_timeout_factor(job_ids)),
        command(Change(Verb.RELEASE), job_ids),
    ]


def _timeout_factor(job_ids: Sequence[str]) -> int:
    """Returns more for more jobs: a site that limits the request rate makes both tools sleep between jobs."""
    return 1 + len(job_ids) // 100


def ids_to_send(verb: Verb, job_ids: Sequence[str]) -> dict[str, str]:
    """Returns the id to give Slurm for each job. It differs only for a part of a heterogeneous job."""
    given = set(job_ids)

    def id_to_send(job_id: str) -> str:
        whole, plus, _ = job_id.partition("+")
        spreads = plus and verb in _SPREADS_FROM_FIRST_PART and (whole in given or f"{whole}+0" in given)
        return whole if spreads else job_id

    return {job_id: id_to_send(job_id) for job_id in job_ids}


def refusals(verb: Verb, result: Result, job_ids: Sequence[str], sent: Sequence[str]) -> dict[str, str]:
    """Returns the reason for each of `job_ids` that Slurm refused when it was given `sent`."""
    lines = result.stderr_text.splitlines()
    errors = [match for line in lines for pattern in _ERROR_PATTERNS if (match := pattern.search(line))]
    if result.status != 0 and not errors:
        why = (lines or ["Slurm gave no reason"])[-1].rpartition("error: ")[2]
        return {job_ids[index]: why for found in records_under(sent, job_ids).values() for index in found}
    reasons = _reasons(verb, errors)
    named = list(reasons)
    positions = records_under(job_ids, named)
    # An error about a whole array is about each of its tasks.
    about = {
        job_id: named[found[0]] if found else parent_id_of(job_id) for job_id, found in positions.items()
    }
    return {job_id: reasons[named_id] for job_id, named_id in about.items() if named_id in reasons}


def _reasons(verb: Verb, errors: Sequence[re.Match[str]]) -> dict[str, str]:
    """Returns why the change was refused, by the id that Slurm named, leaving out what is no refusal."""
    replies = Counter(parent_id_of(match["id"]) for match in errors)
    reasons = {}
    for match in errors:
        # An update of another user's job is refused with this odd message.
        why, parent_id = match["why"].replace("Invalid user id", _DENIED), parent_id_of(match["id"])
        # That a job is gone matters only to a requeue.
        lost = verb is Verb.REQUEUE and why.startswith(_GONE)
        if lost or not why.startswith(_NO_REFUSAL):
            clearer = (
                text for key, text in _CLEARER_REASONS.items() if key[0] is verb and why.startswith(key[1])
            )
            is_cut_and_alone = "..." in match["id"] and replies[parent_id] == 1
            reasons[parent_id if is_cut_and_alone else _as_job_id(match["id"])] = next(clearer, why)
    return reasons


def _as_job_id(text: str) -> str:
    """Returns a job id for scontrol's text, which lists tasks without brackets and cuts a long list short."""
    array, _, tasks = text.partition("_")
    tasks = re.sub(r",?[0-9-]*\.\.\.", "", tasks.strip("[]"))
    if not tasks:
        return array
    return f"{array}_{tasks}" if tasks.isdigit() else f"{array}_[{tasks}]"


def can_signal(job: Job) -> bool:
    """Whether the job is in a state to take a signal.

    Given any other, scancel retries for minutes, and with KILL it cancels all the tasks that wait.
    """
    return job.native_state in ("RUNNING", "STOPPED", "CONFIGURING", "RESIZING")


def signal_commands(
    signal: str, jobs: Sequence[Job], array_records: Sequence[Job]
) -> Iterator[tuple[Command, Sequence[str]]]:
    """Yields the commands that signal each running job once, each with the ids that it is given.

    `array_records` are all the records of the jobs' arrays.
    """
    running = [job for job in jobs if can_signal(job)]
    sent_as = ids_to_send(Verb.SIGNAL, [job.id for job in running])
    # With a signal, scancel reads `12+1` as 12. The part's own number reaches it alone.
    own_numbers = {job.id: job.raw_id or job.id for job in running if "+" in job.id}
    waiting = {
        job.array_id for job in array_records if job.state is State.PENDING and job.raw_id == job.array_id
    }
    retried = {job.id: None for job in running if job.array_id in waiting}
    plain = dict.fromkeys(
        own_numbers.get(job_id, job_id) for job_id in sent_as.values() if job_id not in retried
    )
    # Without --full the batch script is left out.
    options = ("--verbose", "--full", f"--signal={signal}", "--")
    for batch in ids.batches(list(plain)):
        yield query("scancel", *options, *batch, timeout_factor=_timeout_factor(batch)), batch
    for batch in ids.batches(list(retried), _SCANCEL_THREADS):
        yield query("scancel", *options, *batch, through=_WITHOUT_RETRIES), batch
