"""Queries the controller with squeue, which has every active job, and finished ones for a few minutes."""

import re
from collections.abc import Sequence
from functools import cache

from slurmtui.model.job import ACTIVE_STATES, NO_DETAILS, Details, Job, State
from slurmtui.model.launch import listed_command
from slurmtui.remote.command import Command
from slurmtui.schedulers.base import Listing
from slurmtui.schedulers.slurm import ids, parsing, sbatch
from slurmtui.schedulers.slurm.log_paths import Naming, default_pattern, uses, with_log_paths
from slurmtui.schedulers.slurm.parsing import ReadTime
from slurmtui.schedulers.slurm.records import Reader, Release, query, split_records, to_listing
from slurmtui.schedulers.slurm.submit_line import without_copy_folder

# All in 20.11, so the first rows wait for no probe. JobArrayID is the id as users know it.
FIELDS = (
    *("JobArrayID", "JobID", "Name", "UserName", "State", "Reason", "Partition", "NodeList", "NumNodes"),
    *("NumCPUs", "tres-alloc", "SubmitTime", "StartTime", "EndTime", "TimeUsed", "TimeLimit", "exit_code"),
    *("WorkDir", "StdOut", "StdErr", "BatchHost", "BatchFlag", "PriorityLong"),
    *("Comment", "Command", "RestartCnt", "MinTime"),
    *("tres-per-job", "tres-per-node", "tres-per-task", "tres-per-socket", "NumTasks", "Sockets"),
)
# A job over the time limit has the second until the scheduler first looks at it.
_MAY_MEAN_TIME = ("PartitionTimeLimit", "PartitionConfig")
# Before 22.05 `all` leaves out a job that is stopped, being signalled, or requeued and held.
_EVERY_OLD_STATE = "PD,R,S,CD,CA,F,TO,NF,PR,BF,DL,OOM,CG,CF,RS,RV,SE,ST,RQ,RF,RH,SI,SO"
_VERSION_THEN_SQUEUE = f"""
version=$(squeue --version 2>/dev/null)
case $version in *slurm*" "2[01].*) set -- "$@" --states={_EVERY_OLD_STATE} ;; esac
printf '%s\\n' "$version"
exec squeue "$@"
"""
_GPU_REQUEST = re.compile(r"(?:^|,)(?:gres[:/])?gpu(?::[^:=,]*?)??(?:[:=]([0-9]{1,6}))?(?=,|$)")

# The queue's answer counts, as accounting may have an earlier job of this id.
_FIND_WORKDIR = """
queued=$(squeue --jobs="$1" --all --local --states=all --noheader --Format="JobArrayID:0$2,WorkDir:0$2" 2>&1)
case $queued in
  *"$2"*) printf '%s\\n' "$queued" ;;
  "" | *"Invalid job id"*)
    exec sacct --jobs="$1" --allocations --noheader --parsable --delimiter="$2" --format=JobID,WorkDir \\
      ${SLURM_CLUSTERS:+"--clusters=$SLURM_CLUSTERS"} ;;
esac
"""


def _fields(release: Release | None) -> Sequence[str]:
    return (*FIELDS, "sluid") if release and release >= (25, 11) else FIELDS


def command(token: str, selection: Sequence[str], release: Release | None, *, federated: bool) -> Command:
    """Returns the squeue command. While the release is not known, the reply begins with it."""
    # Without --all, jobs in hidden partitions are left out. Width 0 stops the cut at 20 characters.
    layout = ",".join(f"{field}:0{token}" for field in _fields(release))
    # --local saves the request that asks whether there is a federation.
    scope = ("--all",) if federated else ("--all", "--local")
    states = _EVERY_OLD_STATE if release and release < (22, 5) else "all"
    options = (*selection, *scope, f"--states={states}", "--noheader", f"--Format={layout}")
    return query("squeue", *options, through=None if release else _VERSION_THEN_SQUEUE)


def tokens_in(output: bytes) -> str:
    """Returns any `%N` and `%S` in a reply, which take more than the job's record to expand."""
    return b"".join(set(re.findall(rb"%[0-9]*[NS]", output))).decode()


def must_ask_again(output: bytes, release: Release) -> bool:
    """Whether a reply, asked for before the release was known, must be asked for again."""
    return "sluid" in _fields(release) and uses("S", tokens_in(output))


async def parse(
    output: bytes, token: str, cluster: str, asked_as: Release | None, naming: Naming, read_time: ReadTime
) -> Listing:
    """Returns the jobs in a reply. `asked_as` is the release that `command` was given."""
    listing = await to_listing(
        output, token, len(_fields(asked_as)), _reader(cluster, naming, cache(read_time)), "squeue"
    )
    # A federation keeps a revoked copy of a job that another of its clusters runs.
    real = {job.id for job in listing.jobs if job.native_state != "REVOKED"}
    jobs = [job for job in listing.jobs if job.native_state != "REVOKED" or job.id not in real]
    return Listing(jobs, listing.notes)


def _reader(cluster: str, naming: Naming, read_time: ReadTime) -> Reader:
    """Returns the record parser for one reply. Its caches save work, and make equal values one object."""
    shared, word, path, number = cache(str), cache(parsing.word), cache(parsing.path), cache(parsing.number)
    gpu_count, duration = cache(parsing.gpu_count), cache(parsing.duration)
    memory, tag = cache(parsing.memory_per_node), cache(sbatch.tag_in_queue)
    gpus_asked_for = cache(_gpus_asked_for)
    script_of = cache(_script)

    def read(values: list[str]) -> Job:
        (
            job_id, raw_id, name, user, native_state, reason, partition, nodes, node_count, cpus, tres,
            submit, start, end, used, time_limit, exit_code, workdir, stdout, stderr, host, batch, priority,
            comment, script_path, restarts, min_time,
            per_job, per_node, per_task, per_socket, tasks, sockets, *sluid,
        ) = values  # fmt: skip
        state = parsing.common_state(native_state)
        active = state in ACTIVE_STATES
        # Until it starts, the start is an estimate; until it ends, the end is only its time limit.
        started = state is not State.PENDING and word(nodes) is not None
        code, signal = (None, None) if active else parsing.exit_status(exit_code)
        cpu_count, elapsed = number(cpus), duration(used)
        # Backfill starts such a job with what time there is.
        takes_less = state is State.PENDING and reason in _MAY_MEAN_TIME and bool(duration(min_time))
        output = errors = None
        if batch != "0":
            output = shared(_pattern(path(stdout), job_id, raw_id, workdir))
            errors = shared(_pattern(path(stderr) or output, job_id, raw_id, workdir))
        job = Job(
            cluster=cluster,
            id=ids.checked(job_id, raw_id),
            raw_id=raw_id,
            details=Details(sluid=word(sluid[0])) if sluid and uses("S", output, errors) else NO_DETAILS,
            tag=tag(comment, script_path),
            restarts=number(restarts),
            name=shared(name),
            command=script_of(script_path, workdir),
            user=shared(user),
            state=state,
            native_state=shared(native_state),
            reason=word(reason) if active else None,
            note=parsing.TAKES_LESS_TIME
            if takes_less
            else parsing.note_for(native_state, word(reason), signal, partition),
            # Holds have many reasons, some in free text, and all have this in common.
            held=state is State.PENDING and priority == "0",
            never_starts=state is State.PENDING
            and not takes_less
            and parsing.never_starts(reason, partition),
            partition=word(partition),
            node_list=word(nodes),
            node_count=number(node_count.partition("-")[0]),
            cpus=cpu_count,
            gpus=gpu_count(tres)
            or gpus_asked_for(per_job, per_node, per_task, per_socket, node_count, tasks, sockets),
            memory=memory(tres),
            submit=read_time(submit),
            start=read_time(start) if started else None,
            end=None if active else read_time(end),
            elapsed=elapsed,
            cpu_time=None if elapsed is None or cpu_count is None else elapsed * cpu_count,
            time_limit=duration(time_limit),
            exit_code=code,
            signal=signal,
            workdir=path(workdir),
            stdout_pattern=output,
            stderr_pattern=errors,
        )
        return with_log_paths(job, naming, word(host))

    return read


def _script(printed: str, workdir: str) -> str | None:
    """Returns `Job.command` from the Command field, which is empty for --wrap."""
    return listed_command(without_copy_folder(parsing.path(printed) or "").removeprefix(f"{workdir}/"))


def _gpus_asked_for(
    per_job: str, per_node: str, per_task: str, per_socket: str, nodes: str, tasks: str, sockets: str
) -> int | None:
    """Returns the GPUs that the job requested, for sites that do not account for gres/gpu.

    A request is `gpu:2`, `gres:gpu:a100:2` or `gres/gpu=2`.
    """
    node_count = parsing.number(nodes.partition("-")[0]) or 1
    requests = (
        (per_job, 1),
        (per_node, node_count),
        (per_task, parsing.number(tasks) or 0),
        (per_socket, node_count * (parsing.number(sockets) or 0)),
    )
    totals = (
        times * sum(int(count or 1) for count in _GPU_REQUEST.findall(text)) for text, times in requests
    )
    return max(totals) or None


def _pattern(printed: str | None, job_id: str, raw_id: str, workdir: str) -> str:
    default = default_pattern(job_id)
    # With no -o squeue makes a name up. Before 24.05 it is wrong for a task; later the folder is no pattern.
    made_up = (f"{workdir}/slurm-{raw_id}.out", f"{workdir}/{default}")
    return default if printed is None or printed in made_up else printed


def workdir_command(job_id: str, token: str) -> Command:
    """Returns the command that finds a job's working directory in one round trip: squeue, or else sacct."""
    return query("find-folder", job_id, token, through=_FIND_WORKDIR)


def parse_workdir(output: bytes, job_id: str, token: str) -> str | None:
    for record in split_records(output, token, 2):
        if record and record[0].partition("_")[0] == job_id and record[1].startswith("/"):
            return record[1]
    return None
