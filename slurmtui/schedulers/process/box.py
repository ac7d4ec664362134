"""What a plain machine has, and who uses it: the commands, and the parser of their output."""

import re
from collections import defaultdict
from collections.abc import Sequence

from slurmtui.model.job import Job
from slurmtui.model.nodes import Amount, Box, Gpu, User
from slurmtui.remote.command import Command, script

# ps gives each process's average since it began. Half a CPU in all is what counts as using the machine.
_LOAD = """
export LC_ALL=C
echo "load $(cat /proc/loadavg 2>/dev/null || sysctl -n vm.loadavg 2>/dev/null | tr -d '{}')"
grep -s '^Mem' /proc/meminfo
ps -A -o pcpu= -o user= 2>/dev/null | awk -v us="$(id -un)" '
  $1 < 100000 && $2 != us { used[$2] += $1 }
  END { for (user in used) if (used[user] >= 50) print "user", user }'
"""

# A task that asked for no GPU can still use one, and is then known by its environment.
_GPUS = """
command -v nvidia-smi >/dev/null || exit 0
ask() { nvidia-smi "$1" --format=csv,noheader,nounits; }
gpus=$(ask --query-gpu=index,uuid,name,memory.total,memory.used,utilization.gpu) || { echo "$gpus"; exit 1; }
apps=$(ask --query-compute-apps=gpu_uuid,pid) || { echo "$apps"; exit 1; }
echo "$gpus"
echo "$apps" | while IFS=', ' read -r uuid pid; do
  [ -n "$pid" ] || continue
  owner=$(ls -ld "/proc/$pid" | awk '{ print $3 }')
  job=$(tr '\\0' '\\n' <"/proc/$pid/environ" | awk -F = '
    $1 == "SLURMTUI_JOB_ID" { job = $2 } $1 == "SLURMTUI_TASK_ID" { task = "_" $2 } END { print job task }')
  echo "app $uuid $owner $job"
done 2>/dev/null
"""

LOAD = Command(script("machine-load", _LOAD))
# nvidia-smi hangs when a GPU has fallen off the bus.
GPUS = Command(script("gpus-in-use", _GPUS), timeout=15)

_GPU = re.compile(r"^([0-9]{1,4}), ([^,\n]*), (.*), ([^,\n]*), ([^,\n]*), ([^,\n]*)$", re.MULTILINE)


def parse(
    cpus: int, load: str, gpus: str, running: Sequence[Job], gpu_ids: Sequence[int] | None = None
) -> Box:
    """Returns the box for the outputs of `LOAD` and `GPUS`, our running tasks, and the config's GPUs."""
    average = re.search(r"^load +([0-9]{1,9}\.[0-9]+)", load, re.MULTILINE)
    sizes = dict(re.findall(r"^Mem(Total|Available): +([0-9]{1,18}) kB", load, re.MULTILINE))
    others = sorted(re.findall(r"^user (\S+)$", load, re.MULTILINE))
    return Box(
        cpus=cpus,
        load=float(average[1]) if average else None,
        memory=Amount(int(sizes["Available"]) << 10, int(sizes["Total"]) << 10) if len(sizes) == 2 else None,
        users=[*map(_user, running), *map(User, others)],
        gpus=_gpus(gpus, running, gpu_ids),
    )


def _gpus(output: str, running: Sequence[Job], gpu_ids: Sequence[int] | None) -> list[Gpu]:
    holders: dict[str, list[User]] = defaultdict(list)
    for job in running:
        for index in (job.details.gpu_ids or "").split(","):
            holders[index].append(_user(job))
    by_id = {job.id: _user(job) for job in running}
    seen: dict[str, list[User]] = defaultdict(list)
    for uuid, owner, job_id in re.findall(r"^app (\S+) (\S*) (.*)$", output, re.MULTILINE):
        ours = by_id.get(job_id)
        seen[uuid].append(ours if ours and ours.name == owner else User(owner or None))
    # Without nvidia-smi, only the config and our own tasks tell of GPUs.
    known = sorted({*(gpu_ids or ()), *(int(index) for index in holders if _number(index) is not None)})
    rows = _GPU.findall(output) or [(str(index), "", "", "", "", "") for index in known]
    return [
        Gpu(
            index=int(index),
            name=None if not name or name.startswith("[") else name,
            memory=_memory(_number(total), _number(used)),
            utilization=_number(busy),
            users=list(dict.fromkeys((*holders[index], *seen[uuid]))),
            is_checked=bool(uuid),
            is_offered=not gpu_ids or int(index) in gpu_ids,
        )
        for index, uuid, name, total, used, busy in rows
    ]


def _user(job: Job) -> User:
    return User(job.user, job.id, job.name)


def _memory(total: int | None, used: int | None) -> Amount | None:
    return None if total is None or used is None else Amount(max(0, total - used) << 20, total << 20)


def _number(text: str) -> int | None:
    """Returns None for what nvidia-smi does not know, such as `[N/A]` and `[Not Supported]`."""
    return int(text) if re.fullmatch("[0-9]{1,12}", text) else None
