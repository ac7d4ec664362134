"""Slurm's spellings of memory, CPUs, GPUs and time: which are rivals, and what they come to on a node."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence

from slurmtui.base.units import format_duration, parse_size
from slurmtui.errors import WrongOption
from slurmtui.model.spec import Resources
from slurmtui.schedulers.sbatch.options import Option, option, parse_time

MEMORY_OPTIONS = ("--mem", "--mem-per-cpu", "--mem-per-gpu")
GPU_OPTIONS = ("--gpus", "--gpus-per-node", "--gpus-per-task", "--gpus-per-socket")
ONE_NODE_OPTIONS = frozenset(
    {*MEMORY_OPTIONS, *GPU_OPTIONS[:3], "--gres", "--cpus-per-task", "--cpus-per-gpu"}
)
"""Those that size a task which has a pod or a VM to itself."""
# The field of Resources that each option sets.
_FIELDS = {
    **dict.fromkeys(MEMORY_OPTIONS, "memory"),
    **dict.fromkeys(GPU_OPTIONS, "gpus"),
    **dict.fromkeys(("--cpus-per-task", "--cpus-per-gpu"), "cpus"),
    **{f"--{name}": name for name in ("time", "nodes", "partition", "account", "qos", "exclude", "array")},
    "--job-name": "name",
    # No field has these, but they are rivals too.
    **dict.fromkeys(("--requeue", "--no-requeue"), "requeue"),
    **dict.fromkeys(("--exclusive", "--oversubscribe"), "sharing"),
}
# Each is a list that can also name other things, such as `gpu:2,scratch:100`.
_LISTS = ("--gres", "--tres-per-task")
_NEED_A_GPU = ("--mem-per-gpu", "--cpus-per-gpu", "--ntasks-per-gpu", "--gpu-bind", "--gpu-freq")
_GPU_ITEM = re.compile(r"(?:gres[:/])?gpu(?::([^:=]*[^:=0-9][^:=]*))?(?:[:=]([0-9]{1,9}))?")
_CPU_ITEM = re.compile(r"cpu[:=]([0-9]{1,9})")
_NO_GRES = "none"


def fields_of(opt: Option) -> set[str]:
    """Returns the fields of Resources that the option sets."""
    if opt.name in _LISTS:
        return set(filter(None, map(_field_of_item, opt.value.split(","))))
    return {_FIELDS[opt.name]} if opt.name in _FIELDS else set()


def _field_of_item(item: str) -> str | None:
    if _GPU_ITEM.fullmatch(item) or item.lower() == _NO_GRES:
        return "gpus"
    return "cpus" if _CPU_ITEM.fullmatch(item) else None


def _without_items(listed: str, fields: Collection[str]) -> list[str]:
    return [item for item in listed.split(",") if item and _field_of_item(item) not in fields]


def without_rivals(
    options: Sequence[Option], winners: Sequence[Option], beside: Iterable[Option] = ()
) -> list[Option]:
    """Returns what is left of the options once `winners` override the resources that they name.

    Given a rival spelling, sbatch refuses the job or grants both. An option that a winner repeats is left
    in, since the last one counts. `beside` has the job's other options.
    """
    names = _compatible_names(winners, (*beside, *options, *winners))
    fields = {field for opt in winners for field in fields_of(opt)}
    values = {opt.name: opt.value for opt in winners}
    superseded = ["--mincpus"] if "cpus" in fields else []
    if needs(values).gpus == 0:
        superseded += _NEED_A_GPU
    limit = parse_time(values.get("--time", ""))
    left = []
    for opt in options:
        is_too_long = opt.name == "--time-min" and limit and (parse_time(opt.value) or 0) > limit
        if opt.name in names or not (fields_of(opt) & fields or opt.name in superseded or is_too_long):
            left.append(opt)
        elif opt.name in _LISTS and (items := _without_items(opt.value, fields)):
            left.append(opt.with_value(",".join(items)))
    return left


def _compatible_names(winners: Sequence[Option], every: Iterable[Option]) -> set[str]:
    """Returns the option names that are no rivals of `winners`: their own, and any that those need."""
    names = {winner.name for winner in winners}
    if {winner.name for winner in winners if "gpus" in fields_of(winner)} in (
        {"--gpus"},
        {"--gpus-per-task"},
    ):
        names |= _pair_that_counts_tasks({other.name: other.value for other in every})
    return names


def _pair_that_counts_tasks(options: Mapping[str, str]) -> set[str]:
    """Returns --gpus and --gpus-per-task if sbatch needs both to know the number of tasks."""
    total, per_task = _count("--gpus", options), _count("--gpus-per-task", options)
    is_counted = options.keys() & {"--ntasks", "--ntasks-per-node", "--ntasks-per-gpu"}
    return (
        {"--gpus", "--gpus-per-task"}
        if total and per_task and not (is_counted or total % per_task)
        else set()
    )


def without_zero_gpus(gres: Option) -> list[Option]:
    """Returns the --gres without its GPU items. 20.11 refuses `none`, and a cluster without GPUs `gpu:0`."""
    items = _without_items(gres.value, ["gpus"])
    return [gres.with_value(",".join(items))] if items else []


def only_gpus(gres: Option) -> list[Option]:
    """Returns the --gres without its other items, or nothing if it names no GPUs."""
    items = [item for item in gres.value.split(",") if _field_of_item(item) == "gpus"]
    return [gres.with_value(",".join(items))] if items else []


def with_other_gres(gres: Option, before: str) -> Option:
    """Returns the --gres plus all but the GPUs of an earlier one, which it would replace whole."""
    if not (others := _without_items(before, ["gpus"])):
        return gres
    return gres.with_value(",".join(("gpu:0" if gres.value == _NO_GRES else gres.value, *others)))


def options_for(wanted: Resources, name: str | None, before: Mapping[str, str]) -> list[Option]:
    """Returns the options for `wanted`, except its native ones. `before` has those that were in force."""

    def given(values: Mapping[str, object]) -> list[Option]:
        return [option(flag, value) for flag, value in values.items() if value]

    return [
        *given({"--job-name": name, "--nodes": wanted.nodes, "--cpus-per-task": wanted.cpus}),
        *_gpu_options(wanted, before),
        *given(
            {
                "--mem": wanted.memory and in_megabytes(wanted.memory),
                "--time": wanted.time and format_duration(wanted.time),
                "--partition": wanted.partition,
                "--account": wanted.account,
                "--qos": wanted.qos,
                "--exclude": ",".join(wanted.exclude),
                "--array": wanted.array,
            }
        ),
    ]


def _gpu_options(wanted: Resources, before: Mapping[str, str]) -> list[Option]:
    """Returns the options for the GPUs of `wanted`. A new count keeps the type, and a new type the count."""
    previous = needs(before)
    if wanted.gpus is None and not wanted.gpu_type:
        return []
    if wanted.gpus is None and previous.gpus:
        return [
            option(name, _retyped(name, value, wanted.gpu_type or ""))
            for name, value in before.items()
            if _gpus(name, value)
        ]
    gpus = ":".join(filter(None, ("gpu", wanted.gpu_type or previous.gpu_type, str(wanted.gpus or 1))))
    gres = option("--gres", _NO_GRES if wanted.gpus == 0 else gpus)
    return [with_other_gres(gres, before.get("--gres", ""))]


def _retyped(name: str, value: str, kind: str) -> str:
    count = sum(count for _, count in _gpus(name, value))
    if name not in _LISTS:
        return f"{kind}:{count}"
    item = f"gpu:{kind}:{count}" if name == "--gres" else f"gres/gpu:{kind}={count}"
    return ",".join((item, *_without_items(value, ["gpus"])))


def _gpus(name: str, value: str) -> list[tuple[str | None, int]]:
    """Returns each GPU type that the option names, with its count."""
    if name in _LISTS and value.lower() == _NO_GRES:
        return [(None, 0)]
    if name not in (*GPU_OPTIONS, *_LISTS):
        return []
    items = (item if name in _LISTS else f"gpu:{item}" for item in value.split(",") if item)
    return [(found[1], int(found[2] or 1)) for item in items if (found := _GPU_ITEM.fullmatch(item))]


def _count(name: str, options: Mapping[str, str]) -> int:
    """Returns how many GPUs one option names, of all types."""
    return sum(count for _, count in _gpus(name, options.get(name, "")))


def total_gpus(options: Mapping[str, str]) -> int:
    """Returns how many GPUs the options ask for without saying how many nodes have them."""
    tasks = _number("--ntasks", options)
    for_a_task = max(_count("--gpus-per-task", options), _count("--tres-per-task", options))
    return max(_count("--gpus", options), (1 if tasks is None else tasks) * for_a_task)


def needs(options: Mapping[str, str]) -> Resources:
    """Returns what the options ask for. CPUs, GPUs and memory are the least its fullest node must have."""
    most_nodes = max(map(int, re.findall("[0-9]{1,9}", options.get("--nodes", ""))), default=0)
    tasks = _tasks_on_a_node(options, most_nodes)
    gpus = _gpus_on_a_node(options, most_nodes, tasks)
    cpus = _cpus_on_a_node(options, tasks, gpus or 0)
    kinds = {kind for name, value in options.items() for kind, _ in _gpus(name, value) if kind}
    multipliers = zip(MEMORY_OPTIONS, (1, cpus or 1, gpus or 0), strict=True)
    return Resources(
        cpus=cpus or None,
        nodes=_number("--nodes", options),
        gpus=gpus,
        gpu_type=kinds.pop() if len(kinds) == 1 else None,
        memory=max(count * (parse_memory(options.get(name, "")) or 0) for name, count in multipliers) or None,
        time=parse_time(options.get("--time", "")),
        partition=options.get("--partition") or None,
        account=options.get("--account") or None,
        qos=options.get("--qos") or None,
        # sbatch also takes `[0-3]` and `1, 2`.
        array=re.sub(r"[][\s]", "", options.get("--array", "")) or None,
    )


def needs_of_one_node(options: Mapping[str, str]) -> Resources:
    """Returns what the ONE_NODE_OPTIONS ask for. Raises WrongOption, as no sbatch will see them."""
    own = {name: value for name, value in options.items() if name in ONE_NODE_OPTIONS}
    asked = needs(own | {"--nodes": "1"})
    for name, value in own.items():
        if name in MEMORY_OPTIONS:
            is_valid, form = (
                bool(asked.memory) if name == "--mem" else parse_memory(value) is not None,
                "16G or 500M",
            )
        elif name in GPU_OPTIONS:
            is_valid, form = bool(re.fullmatch(r"(?:[^:,]+:)?[0-9]{1,9}", value)), "2 or TYPE:2"
        elif name == "--gres":
            is_valid, form = asked.gpus is not None, "gpu:2 or gpu:TYPE:2"
        else:
            is_valid, form = value.isdecimal(), "a whole number"
        if not is_valid:
            raise WrongOption(f"{name}={value} cannot be read", hint=f"Write it as {form}.")
    return asked


def _tasks_on_a_node(options: Mapping[str, str], most_nodes: int) -> int:
    """Returns the number of tasks on the fullest node. `most_nodes` is 0 where --nodes is not given."""
    total, on_each = _number("--ntasks", options), _number("--ntasks-per-node", options)
    if not total:
        return on_each or 1
    # Beside --ntasks, --ntasks-per-node is only a maximum.
    return _on_a_node(total, _on_a_node(total, on_each) if on_each and not most_nodes else most_nodes)


def _gpus_on_a_node(options: Mapping[str, str], most_nodes: int, tasks: int) -> int | None:
    """Returns the GPUs of a node with that many tasks. None if no option names any."""
    counts = {name: _count(name, options) for name, value in options.items() if _gpus(name, value)}
    if "--gpus" in counts:
        counts["--gpus"] = _on_a_node(counts["--gpus"], most_nodes or _number("--ntasks", options))
    sockets = _number("--sockets-per-node", options) or 1
    times = {"--gpus-per-task": tasks, "--tres-per-task": tasks, "--gpus-per-socket": sockets}
    return max((count * times.get(name, 1) for name, count in counts.items()), default=None)


def _cpus_on_a_node(options: Mapping[str, str], tasks: int, gpus: int) -> int:
    """Returns the CPUs of a node with that many tasks and GPUs. 0 if the default is enough."""
    tasks = max(tasks, (_number("--ntasks-per-gpu", options) or 0) * gpus)
    tasks = 1 if "--overcommit" in options else tasks
    in_tres = _CPU_ITEM.search(options.get("--tres-per-task", ""))
    return max(
        tasks * (_number("--cpus-per-task", options) or int(in_tres[1] if in_tres else tasks > 1)),
        (_number("--cpus-per-gpu", options) or 0) * gpus,
        _number("--mincpus", options) or 0,
    )


def _on_a_node(total: int, nodes: int | None) -> int:
    """Returns the most that one node gets of an even spread, over as many nodes as it takes if none given."""
    return -(-total // nodes) if nodes else min(total, 1)


def _number(name: str, options: Mapping[str, str]) -> int | None:
    """Returns the number that an option's value starts with."""
    return int(found[0]) if (found := re.match("[0-9]{1,9}", options.get(name, ""))) else None


def parse_memory(text: str) -> int | None:
    """Returns bytes. A bare number is megabytes."""
    return parse_size(f"{text}M" if text.isdecimal() else text)


def in_megabytes(size: int) -> str:
    return f"{-(-size // 2**20)}M"
