"""Accounting's view: finished jobs for good, but late, and never jobs that are held."""

from collections.abc import Collection, Sequence
from functools import cache
from operator import itemgetter

from msgspec.structs import replace

from slurmtui.model.completeness import indexes_of
from slurmtui.model.job import ACTIVE_STATES, Job, State
from slurmtui.model.job_id import family_of, group_id, is_task_group
from slurmtui.remote.command import Command
from slurmtui.schedulers.base import Listing
from slurmtui.schedulers.slurm import ids, words
from slurmtui.schedulers.slurm.log_paths import uses
from slurmtui.schedulers.slurm.records import Reader, query, to_listing
from slurmtui.schedulers.slurm.times import ReadTime

_SINCE_20_11 = (
    *("JobID", "JobIDRaw", "JobName", "User", "State", "Partition", "NodeList", "NNodes", "NCPUS"),
    *("AllocTRES", "Submit", "Start", "End", "ElapsedRaw", "CPUTimeRAW", "TimelimitRaw", "ExitCode"),
    *("ConsumedEnergyRaw", "WorkDir"),
)
FIELDS = (*_SINCE_20_11, "StdOut", "StdErr", "Restarts", "SLUID")

# sacct prints nothing until the database has answered in full.
_PATIENCE_WITH_A_WINDOW = 10


def known_fields(help_text: str) -> frozenset[str]:
    """From `--helpformat`. Another name would fail the command, or select a field that it is a prefix of."""
    names = frozenset(help_text.split())
    return names if "JobIDRaw" in names else frozenset(_SINCE_20_11)


def fields_among(known: Collection[str], wanted: Sequence[str] = FIELDS) -> list[str]:
    return [field for field in wanted if field in known]


def sacct_command(token: str, fields: Sequence[str], *selection: str) -> Command:
    layout = (
        "--noheader",
        "--parsable",
        "--noconvert",
        f"--delimiter={token}",
        f"--format={','.join(fields)}",
    )
    patience = 1 if selection[0].startswith("--jobs=") else _PATIENCE_WITH_A_WINDOW
    return query("sacct", *selection, "--allocations", *layout, patience=patience)


def window(user: str, seconds: int, until: int) -> tuple[str, ...]:
    """Relative, because an absolute time would be read in the cluster's own zone."""
    return (f"--user={user}", f"--starttime=now-{seconds}seconds", f"--endtime=now-{until}seconds")


async def parse_sacct(
    output: bytes, token: str, fields: Sequence[str], cluster: str, read_time: ReadTime = words.number
) -> Listing:
    listing = await to_listing(
        output, token, len(fields), _reader(fields, cluster, cache(read_time)), "sacct"
    )
    return replace(listing, jobs=_without_started_tasks(listing.jobs))


def _without_started_tasks(jobs: list[Job]) -> list[Job]:
    """Tasks that are cancelled just after others started can be recorded under a list that has those too."""
    groups = {job for job in jobs if job.start is None and job.has_ended and is_task_group(job.id)}
    if not groups:
        return jobs
    started: dict[tuple[str | None, int | None], list[Job]] = {
        (job.array_id, job.submit): [] for job in groups
    }
    for job in jobs:
        if job.start and (key := (job.array_id, job.submit)) in started:
            started[key].append(job)
    kept = []
    for job in jobs:
        if job.start is None and job in groups:
            listed, own = indexes_of([job]), indexes_of(started[job.array_id, job.submit])
            if listed <= own:
                continue
            if listed & own:
                job = replace(job, id=group_id(family_of(job.id), sorted(listed - own)))
        kept.append(job)
    return kept


def _reader(fields: Sequence[str], cluster: str, read_time: ReadTime) -> Reader:
    """The caches live for one reply. They save the work, and make equal values one object."""
    in_order = itemgetter(*(fields.index(field) if field in fields else -1 for field in FIELDS))
    shared, word, path, number = cache(str), cache(words.word), cache(words.path), cache(words.number)
    gpu_count, minutes, ending = cache(words.gpu_count), cache(_minutes), cache(_ending)
    memory, has_token = cache(words.memory_per_node), cache(uses)

    def read(values: list[str]) -> Job | None:
        values.append("")
        (
            job_id, raw_id, name, user, native_state, partition, nodes, node_count, cpus, tres, submit,
            start, end, elapsed, cpu_time, time_limit, exit_code, energy, workdir, stdout, stderr,
            restarts, sluid,
        ) = in_order(values)  # fmt: skip
        # When a quick job's end arrives before its start, accounting holds a blank record for some seconds.
        if not workdir and name == "allocation":
            return None
        state, native_state, note, code, signal = ending(native_state, exit_code)
        node_list = word(nodes)
        return Job(
            cluster=cluster,
            id=ids.checked(job_id, raw_id),
            raw_id=raw_id,
            sluid=word(sluid) if has_token("S", stdout, stderr) else None,
            restarts=number(restarts),
            from_accounting=True,
            name=shared(name),
            user=shared(user) or None,
            state=state,
            native_state=native_state,
            note=note,
            partition=word(partition),
            node_list=node_list,
            node_count=number(node_count),
            cpus=number(cpus),
            gpus=gpu_count(tres),
            memory=memory(tres),
            submit=read_time(submit),
            # Before 22.05 a job cancelled in the queue "starts" when it ends.
            start=read_time(start) if node_list else None,
            end=read_time(end),
            elapsed=number(elapsed),
            cpu_time=number(cpu_time),
            time_limit=minutes(time_limit),
            exit_code=code,
            signal=signal,
            # Zero means that nothing was measured.
            consumed_energy=number(energy) or None,
            workdir=path(workdir),
            stdout_pattern=path(stdout),
            stderr_pattern=path(stderr or stdout),
        )

    return read


def _minutes(text: str) -> int | None:
    minutes = words.number(text)
    return None if minutes is None else minutes * 60


def _ending(native_state: str, exit_code: str) -> tuple[State, str, str | None, int | None, int | None]:
    state = words.common_state(native_state)
    code, signal = (None, None) if state in ACTIVE_STATES else words.exit_status(exit_code)
    if native_state == "FAILED" and not code and not signal:
        # Through 25.05 sacct takes 128 off a code of 128 or more, so this may have been `exit 128`.
        code = None
    return state, native_state, words.note_for(native_state, None, signal), code, signal
