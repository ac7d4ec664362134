"""Sending a signal once, to running jobs alone, which takes some care with scancel."""

from collections.abc import Iterator, Sequence

from slurmtui.model.change import Verb
from slurmtui.model.job import Job, State
from slurmtui.remote.command import Command
from slurmtui.schedulers.slurm import changes, ids
from slurmtui.schedulers.slurm.records import query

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


def signal_targets(job: Job) -> bool:
    """Given another, scancel retries for minutes, and with KILL it cancels all the tasks that wait."""
    return job.native_state in ("RUNNING", "STOPPED", "CONFIGURING", "RESIZING")


def signal_commands(
    signal: str, jobs: Sequence[Job], kin: Sequence[Job]
) -> Iterator[tuple[Command, Sequence[str]]]:
    """Each with the ids that it is given. `kin` are all the records of the jobs' arrays."""
    running = [job for job in jobs if signal_targets(job)]
    told = changes.addressees(Verb.SIGNAL, [job.id for job in running])
    # With a signal, scancel reads `12+1` as 12. The part's own number reaches it alone.
    own_numbers = {job.id: job.raw_id or job.id for job in running if "+" in job.id}
    waiting = {job.array_id for job in kin if job.state is State.PENDING and job.raw_id == job.array_id}
    retried = {job.id: None for job in running if job.array_id in waiting}
    plain = dict.fromkeys(own_numbers.get(each, each) for each in told.values() if each not in retried)
    # Without --full the batch script is left out.
    options = ("--verbose", "--full", f"--signal={signal}", "--")
    for batch in ids.batches(list(plain)):
        yield query("scancel", *options, *batch, patience=changes.patience_for(batch)), batch
    for batch in ids.batches(list(retried), _SCANCEL_THREADS):
        yield query("scancel", *options, *batch, through=_WITHOUT_RETRIES), batch
