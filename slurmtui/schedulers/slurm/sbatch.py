"""The sbatch command for a submission, what its reply means, and which cluster the job goes to."""

import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from slurmtui.errors import ActionFailed, WrongOption
from slurmtui.model.submission import Submission, SubmitResult
from slurmtui.remote.command import SIGNALLED, Command, Result
from slurmtui.schedulers.sbatch.options import read_options, refuse_stray_arguments
from slurmtui.schedulers.sbatch.request import EffectiveRequest, effective_request
from slurmtui.schedulers.slurm.parsing import read_time
from slurmtui.schedulers.slurm.records import ANSWER_LOST, NO_CONTROLLER, without_config_warnings
from slurmtui.schedulers.submit_once import INPUT_FILE, AnswerLost, NotTaken, tag_in_path
from slurmtui.timings import timings

# What Slurm sets for a job or a step. srun takes many for options, and a new job resets only some of them.
# The others, such as SLURM_CONF, SLURM_ACCOUNT and SLURM_MPI_TYPE, are the user's or the site's.
_SET_FOR_A_JOB = re.compile(
    r"""
    SLURM_(JOB|ARRAY_|STEP|HET_|PACK_|CPU_BIND|CPUS_|MEM_|GPU|SHARDS_|TRES_|NTASKS|TASKS_|TASK_PID|NPROCS
        |NNODES|NODE|PROCID|LOCALID|GTIDS|DIST|THREADS_PER_CORE|OVERCOMMIT|EXPORT_ENV|GET_USER_ENV|OPEN_MODE
        |CPU_FREQ|ACCTG_FREQ|NETWORK|PROFILE|CONTAINER|OOM_KILL_STEP|RESTART_COUNT|RESV_PORTS|LABELIO|PTY_
        |SRUN_|LAUNCH_|SUBMIT_|TOPOLOGY_|PRIO_PROCESS|UMASK|RLIMIT_|WORKING_CLUSTER|ARBITRARY_|PMIX?P?_M)\w*
    |SLURMD_\w+ | SBATCH_MEM_BIND\w* | SRUN_(CPUS_PER_TASK|DEBUG) | PMIX?_(?!MCA_)\w+
    """,
    re.VERBOSE,
)
_GPU_VARIABLES = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "ZE_AFFINITY_MASK")

TAG_OPTION = "--comment=slurmtui:"
_TAG = re.compile(r"slurmtui:([\w-]+)")


_OPTIONS_WITHOUT_JOB_ID = {
    **dict.fromkeys(("--quiet", "--help", "--usage", "--version"), "Leave it out."),
    "--wait": "Use --follow instead.",
    "--test-only": "Use --dry-run to see what would be submitted, or --soonest for when it would start.",
}

_JOB_ID = re.compile(r"^(?:Submitted batch job )?([0-9]+)(?:(?:;| on cluster )(\S+))?[ \t]*$", re.MULTILINE)
_REFUSAL = re.compile(
    r"submission failed|sbatch: (?:unrecognized|invalid|fatal|error: (?:Invalid|Unable|Batch))"
)


def of_enclosing_job(variables: Mapping[str, str]) -> tuple[str, ...]:
    """Returns the variables that must not pass to a new job or step when slurmtui runs inside an allocation.

    There are none outside a job, where each is the user's own setting.
    """
    if not variables.keys() & {"SLURM_JOB_ID", "SLURM_JOBID"}:
        return ()
    return (*filter(_SET_FOR_A_JOB.fullmatch, variables), *_GPU_VARIABLES)


class Refused(ActionFailed):
    """sbatch made no job."""


def check_options(options: Sequence[str]) -> None:
    """Raises WrongOption for a stray argument, or an option with which sbatch gives no job id in time."""
    refuse_stray_arguments(options)
    for option in read_options(options):
        if fix := _OPTIONS_WITHOUT_JOB_ID.get(option.name):
            raise WrongOption(f"With {option.words[0]}, sbatch gives no job id in time", hint=fix)


def request(submission: Submission, variables: Mapping[str, str]) -> EffectiveRequest:
    """Returns the request as sbatch gets it in a login environment with these variables."""
    unset = of_enclosing_job(variables)
    return effective_request(submission, {name: variables[name] for name in variables.keys() - unset})


def job_name(submission: Submission, variables: Mapping[str, str]) -> str:
    return request(submission, variables).values.get("--job-name") or submission.file_name


def command(submission: Submission, *extra_options: str, variables: Mapping[str, str] = {}) -> Command:
    """Returns the sbatch command.

    The tag goes in the comment if that is free. It is also in the path of a script that goes as a copy. From
    stdin the job would be named "sbatch", so a copy goes through a file of the script's own name.
    """
    effective = request(submission, variables)
    comment_is_free = "--comment" not in effective.options
    tag = [f"{TAG_OPTION}{submission.tag}"] if comment_is_free else []
    in_place = submission.path if comment_is_free and effective.script == submission.script else None
    argv = (
        "sbatch",
        "--parsable",
        *tag,
        *extra_options,
        *effective.command_line,
        in_place or INPUT_FILE,
        *submission.arguments,
    )
    # SBATCH_WAIT would hold sbatch until the job ends. All else is the user's, and the job inherits it.
    unset = ("SBATCH_WAIT", *effective.unset, *of_enclosing_job(variables))
    content = b"" if in_place else effective.script
    return Command(argv, cwd=submission.workdir, unset=unset, input=content, timeout=timings().sbatch)


def tag_in_queue(comment: str, script_path: str) -> str | None:
    """Returns `Job.tag` from squeue's fields. The user's own comment may have replaced ours."""
    if found := _TAG.match(comment):
        return found[1]
    return tag_in_path(script_path) or ("" if comment in ("", "(null)") else None)


def tag_in_submit_line(line: str) -> str:
    """Returns `Job.tag` from accounting's SubmitLine."""
    found = re.search(f" --comment={_TAG.pattern}", line)
    return found[1] if found else tag_in_path(line) or ""


def parse(result: Result, cluster: str) -> SubmitResult:
    """Returns the likeliest job. Where `is_uncertain`, only Slurm knows whether that is the one."""
    result, ids = without_config_warnings(result), ids_in(result)
    lines = f"{_JOB_ID.sub('', result.output)}\n{result.stderr_text}".splitlines()
    warnings = tuple(line for line in lines if line.strip())
    messages = "\n".join(warnings)
    if ids and result.status == 0:
        return SubmitResult(cluster, ids[0], warnings)
    # With `#SBATCH --wait`, the status is the job's. 255 is sbatch's own, for a wrong option.
    if (
        ids
        or result.status == 0
        or SIGNALLED < result.status < 255
        or any(text in messages for text in ANSWER_LOST)
    ):
        raise AnswerLost(f"sbatch on {cluster} gave no job id", messages)
    if NO_CONTROLLER in messages:
        raise NotTaken(f"Slurm's controller on {cluster} is not answering", messages, "Try again later.")
    raise Refused(
        f"{cluster} refused the job", messages, "Correct the script or its options, and submit again."
    )


def ids_in(result: Result) -> list[str]:
    """Returns the numbers that could be the job's id, first those that come with a cluster's name."""
    found = sorted(_JOB_ID.findall(result.output), key=lambda pair: not pair[1])
    return list(dict.fromkeys(job_id for job_id, _ in found))


def is_uncertain(result: Result) -> bool:
    """Whether a site's wrapper printed numbers of its own, or may hide a refusal behind its exit code."""
    numbers = set(re.findall("[0-9]+", _JOB_ID.sub(r"\1", result.output)))
    return len(numbers) > 1 or says_refused(result)


def says_refused(result: Result) -> bool:
    return bool(_REFUSAL.search(f"{result.output}\n{result.stderr_text}"))


def cluster_named(result: Result) -> str:
    """Returns Slurm's name for the cluster of the job in an answer. Empty unless `--clusters` applied."""
    return next((str(name) for _, name in _JOB_ID.findall(result.output) if name), "")


def test_only_command(submission: Submission, variables: Mapping[str, str]) -> Command:
    """Returns the `sbatch --test-only` command, whose last line of output is the cluster's own clock.

    No job is made, so none inherits our format for times.
    """
    test = command(replace(submission, path=None), "--test-only", variables=variables)
    argv = ("sh", "-c", '"$@" && date +%s', "try", *test.argv)
    return replace(test, argv=argv, env={"SLURM_TIME_FORMAT": "%s", "TZ": "UTC0"}, timeout=30)


def parse_test_only(result: Result) -> int:
    """Returns the seconds until the job would start. Raises ActionFailed with sbatch's reason."""
    found = re.search(r"to start at (\S+)", result.stderr_text)
    start = found and read_time(found[1])
    now = result.output.split()[-1:]
    if result.status or not start or not now or not now[0].isdigit():
        why = result.stderr_text.splitlines()[-1:] or ["sbatch gave no estimate"]
        raise ActionFailed(
            why[0].removeprefix("sbatch: ").removeprefix("error: ").removeprefix("allocation failure: ")
        )
    return max(0, start - int(now[0]))


class Pin(NamedTuple):
    """The options that keep a new job on the cluster that our queries reach, and warnings about that.

    `--clusters` could send it to another, where its id would be taken for that of an unrelated job here.
    """

    options: tuple[str, ...] = ()
    """They go after all other options."""
    warnings: tuple[str, ...] = ()


def names_several(clusters: str) -> bool:
    return "," in clusters or clusters.lower() == "all"


def chosen_by(variables: Mapping[str, str]) -> str | None:
    """Returns the one cluster to which the environment sends every command, if it does."""
    named = variables.get("SLURM_CLUSTERS", "")
    return None if names_several(named) else named or None


def entry_for(cluster: str) -> str:
    """Returns the part of a hint that describes the config entry for reaching this Slurm cluster."""
    return f'an entry in the config with setup = "export SLURM_CLUSTERS={cluster}"'


async def pin(entry: str, reached: Callable[[], Awaitable[str]], *sources: tuple[str, str | None]) -> Pin:
    """Returns the Pin for `sources`: each a name and the list of clusters that it gives, the strongest first.

    Raises WrongOption if the list leaves out the cluster that `entry` of the config reaches.
    """
    source, wanted = next((pair for pair in sources if pair[1]), ("", None))
    if not wanted:
        return Pin()
    own = await reached()
    names = {name.strip().lower() for name in wanted.split(",")}
    if not names & {own.lower(), "all"}:
        raise WrongOption(
            f"{source} asks for {wanted}, but {entry} reaches only the Slurm cluster {own}",
            "slurmtui could neither follow nor cancel the job there.",
            f"Leave it out, or submit to {entry_for(wanted.partition(',')[0])}.",
        )
    warning = f"{source} asks for {wanted}; the job goes to {own}, which is the cluster that {entry} reaches"
    return Pin((f"--clusters={own}",), (warning,)) if names != {own.lower()} else Pin()
