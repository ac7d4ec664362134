"""The commands and parsers for qstat's job list, its job details (-j), and qconf's queues."""

import posixpath
import re
import sys
from collections.abc import Collection
from xml.etree.ElementTree import Element, SubElement

from msgspec import Struct

from slurmtui.model.job import State
from slurmtui.model.job_id import group_id, index_ranges
from slurmtui.model.limits import ClusterLimits, Partition
from slurmtui.remote.command import Command, script
from slurmtui.schedulers.gridengine import values
from slurmtui.schedulers.gridengine.metadata import ONLY_TASKS, TAG, JobRequest

_TAG = re.compile(r"<(/?)([^<>\s/]*)([^<>]*)>([^<]*)")
_NAME = re.compile(r"""\bname=["']([^"']*)""")
_ESCAPES = {"%lt;": "<", "&lt;": "<", "&gt;": ">", "&amp;": "&", "&quot;": '"', "&apos;": "'"}
_ESCAPE = re.compile("|".join(_ESCAPES))

# Bits of JB_type.
_INTERACTIVE, _BINARY, _ARRAY = 0x1E, 0x40, 0x80
_STAMP = re.compile(r"^[0-9/]+ [0-9:.]+ \[[0-9:]+\]: (?:error: )?")
_WITH_THE_CLOCK = '"$@" && date +%s'

_QUEUES = """
qconf -sc | awk -v gpu="$1" '$1 == gpu || $2 == gpu { print "has_gpus" }'
qconf -sql | while read -r queue; do qconf -sq "$queue"; done
"""


def parse_xml(text: str) -> Element:
    """Returns the top element, with no attribute but `name`. Raises ValueError if the text is incomplete.

    A real XML parser refuses qstat's output: names and variables are in it as raw bytes, control characters
    included, and 8.1.9 writes `<` as `%lt;`.
    """
    document = Element("document")
    path = [document]
    for closing, tag, attributes, content in _TAG.findall(text):
        if closing:
            if len(path) == 1 or path.pop().tag != tag:
                raise ValueError(f"</{tag}> closes nothing")
        elif not tag.startswith(("?", "!")):
            element = SubElement(path[-1], tag)
            if attributes and (name := _NAME.search(attributes)):
                element.set("name", name[1])
            if not attributes.endswith("/"):
                element.text = _ESCAPE.sub(lambda match: _ESCAPES[match[0]], content)
                path.append(element)
    if len(path) > 1 or not len(document):
        raise ValueError("it is cut short, or is not XML")
    return document[0]


class QstatRow(Struct, frozen=True, kw_only=True):
    """One row of qstat's list: a job, a task or a group of tasks."""

    number: str
    id: str
    name: str
    letters: str
    submit: int | None
    start: int | None
    queue: str | None
    node: str | None
    slots: int
    requests: dict[str, str]
    waits_for: tuple[str, ...]

    @property
    def state(self) -> State:
        letters = set(self.letters)
        if "E" in letters:
            return State.FAILED
        if letters & set("sST"):
            return State.SUSPENDED
        if letters & set("rt"):
            return State.RUNNING
        return State.PENDING if letters & set("qw") else State.UNKNOWN


class Details(Struct, frozen=True):
    """What `qstat -j` reports of one job."""

    request: JobRequest
    errors: dict[str, str]
    usage: dict[str, dict[str, float]]
    """`errors` and `usage` are keyed by the id of a job or task."""
    pending_reasons: tuple[str, ...]
    """Why the job is pending, where the site has turned on schedd_job_info."""


def rows_command(user: str, states: str = "prs") -> Command:
    """Returns the command that lists jobs. It names the states, as a .sge_qstat file may choose others."""
    return _query("-u", user, "-s", states, "-r")


def details_command(numbers: Collection[str]) -> Command:
    return _query("-j", ",".join(numbers))


def _query(*options: str) -> Command:
    argv = ("qstat", "-xml", *options)
    shown = str(Command(argv))
    return Command(script("qstat", _WITH_THE_CLOCK, *argv), env=values.IN_UTC, shown=shown)


def parse_rows(output: str) -> tuple[list[QstatRow], int]:
    """Returns the rows and the cluster's time. Raises ValueError."""
    top = parse_xml(output)
    if top.tag != "job_info":
        raise ValueError(f"it begins with <{top.tag}>")
    return [_row(job) for job in top.iter("job_list")], _clock(output)


def parse_details(output: str) -> tuple[dict[str, Details], int]:
    """Returns the details by job number, and the cluster's time. Raises ValueError.

    Jobs that have left the queue are missing.
    """
    top = parse_xml(output)
    if top.tag not in ("detailed_job_info", "unknown_jobs"):
        raise ValueError(f"it begins with <{top.tag}>")
    general = [element.text or "" for element in top.iterfind(".//SME_global_message_list//MES_message")]
    pending_reasons: dict[str | None, list[str]] = {}
    for message in top.iterfind(".//SME_message_list/*"):
        for number in message.iter("ULNG_value"):
            pending_reasons.setdefault(number.text, []).append(message.findtext("MES_message", ""))
    found = {}
    for job in top.iterfind("djob_info/*"):
        request = _request(job)
        errors, usage = {}, {}
        for task in job.iterfind("JB_ja_tasks/*"):
            job_id = (
                f"{request.number}_{task.findtext('JAT_task_number')}" if request.tasks else request.number
            )
            if messages := [element.text or "" for element in task.iter("QIM_message")]:
                errors[job_id] = _STAMP.sub("", messages[-1]).strip()
            used = _pairs(task, "JAT_scaled_usage_list", "UA_name", "UA_value")
            usage[job_id] = {name: values.amount(text) or 0 for name, text in used.items()}
        found[request.number] = Details(
            request, errors, usage, (*pending_reasons.get(request.number, ()), *general)
        )
    return found, _clock(output)


def _clock(output: str) -> int:
    return int(output.rpartition(">")[2])


def _row(job: Element) -> QstatRow:
    number = job.findtext("JB_job_number", "")
    if not number.isdecimal():
        raise ValueError("a job has no number")
    tasks = sorted(set().union(*index_ranges(job.findtext("tasks", ""))))
    queue, _, node = job.findtext("queue_name", "").partition("@")
    predecessors = (*job.iterfind("predecessor_jobs"), *job.iterfind("ad_predecessor_jobs"))
    return QstatRow(
        number=number,
        id=group_id(number, tasks) if tasks else number,
        name=job.findtext("full_job_name") or job.findtext("JB_name", ""),
        letters=job.findtext("state", ""),
        # The second is Open Cluster Scheduler's name.
        submit=values.parse_timestamp(
            job.findtext("JB_submission_time") or job.findtext("JAT_submission_time", "")
        ),
        start=values.parse_timestamp(job.findtext("JAT_start_time", "")),
        queue=queue or ",".join(element.text or "" for element in job.iterfind("hard_req_queue")) or None,
        node=node or None,
        slots=values.leading_int(job.findtext("slots")) or 1,
        requests={element.get("name", ""): element.text or "" for element in job.iterfind("hard_request")},
        waits_for=tuple(element.text or "" for element in predecessors),
    )


def _pairs(parent: Element, list_tag: str, key: str, value: str) -> dict[str, str]:
    """Returns one of qstat's lists as a dict. Its members' tags differ between versions, and are ignored."""
    members = parent.iterfind(f"{list_tag}//{key}/..")
    return {member.findtext(key, ""): member.findtext(value, "") for member in members}


def _log_pattern(job: Element, list_tag: str) -> str | None:
    by_host = _pairs(job, list_tag, "PN_host", "PN_path")
    return by_host.get("") or next(iter(by_host.values()), None)


def _request(job: Element) -> JobRequest:
    kind = values.leading_int(job.findtext("JB_type")) or 0
    variables = _pairs(job, "JB_env_list", "VA_variable", "VA_value")
    context = _pairs(job, "JB_context", "VA_variable", "VA_value")
    first, last, step = (job.findtext(f"JB_ja_structure//RN_{part}", "1") for part in ("min", "max", "step"))
    tasks = context.get(ONLY_TASKS, "").replace("+", ",") or f"{first}-{last}:{step}"
    path = None if kind & (_BINARY | _INTERACTIVE) else job.findtext("JB_script_file")
    submitted_in = variables.get("__SGE_PREFIX__O_WORKDIR", "")
    # Open Cluster Scheduler keeps a set of requests for each scope, and 0 is the whole job.
    whole_job = job.find("JB_request_set_list/*[JRS_scope='0']")
    holder, prefix = (job, "JB") if whole_job is None else (whole_job, "JRS")
    return JobRequest(
        number=job.findtext("JB_job_number", ""),
        submit=values.parse_timestamp(job.findtext("JB_submission_time", "")) or 0,
        name=job.findtext("JB_job_name", ""),
        workdir=job.findtext("JB_cwd") or variables.get("__SGE_PREFIX__O_HOME"),
        stdout=_log_pattern(job, "JB_stdout_path_list"),
        stderr=_log_pattern(job, "JB_stderr_path_list"),
        merged=job.findtext("JB_merge_stderr") in ("true", "1"),
        interactive=bool(kind & _INTERACTIVE),
        tasks=tasks if kind & _ARRAY else None,
        cap=values.leading_int(job.findtext("JB_ja_task_concurrency")) or None,
        slots=values.leading_int(job.findtext("JB_pe_range//RN_min")) or 1,
        parallel_environment=job.findtext("JB_pe"),
        requests=_pairs(holder, f"{prefix}_hard_resource_list", "CE_name", "CE_stringval"),
        queue=",".join(
            element.text or "" for element in holder.iterfind(f"{prefix}_hard_queue_list//QR_name")
        )
        or None,
        script=posixpath.join(submitted_in, path) if path and path != "STDIN" else None,
        program=job.findtext("JB_script_file") if kind & _BINARY else None,
        arguments=tuple(element.text or "" for element in job.iterfind("JB_job_args//ST_name")),
        tag=context.get(TAG),
    )


def queues_command(gpu_resource: str) -> Command:
    return Command(script("list-queues", _QUEUES, gpu_resource))


def parse_queues(output: str) -> ClusterLimits:
    """Returns the cell's queues with their time limits, the one limit that is cheap to ask for."""
    # How many GPUs a node has would take a qconf for each, so no request counts as too many.
    gpus = {"": sys.maxsize} if output.startswith("has_gpus") else {}
    # A limit that differs between hosts does not read as a time, and so counts as none.
    queues = re.findall(r"(?ms)^qname +(\S+)$.*?^h_rt +(\S+)", output)
    return ClusterLimits(
        partitions=tuple(
            Partition(name=name, time=values.seconds(limit), gpus=gpus) for name, limit in queues
        )
    )
