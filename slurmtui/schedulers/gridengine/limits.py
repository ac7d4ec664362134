"""The most that a cell's queues offer, and the pending jobs that ask for more.

Grid Engine accepts such a job and lets it wait. `qalter -w v` cannot be asked instead, as it also finds "no
suitable queues" for any request of a load value, such as mem_free. What is not known counts as no limit.
"""

import math
import re
import time
from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from slurmtui.model.job import Job
from slurmtui.remote.command import Command, script
from slurmtui.remote.host import Host
from slurmtui.remote.shell_pool import Lane
from slurmtui.schedulers.gridengine import values
from slurmtui.schedulers.gridengine.metadata import JobRequest

_REFRESH_AFTER = 3600
# Each host and parallel environment takes a request of its own, so a large cell's are not read.
_CONFIG = """
each() {
  option=$1; shift
  [ $# -gt 16 ] || for name; do qconf "$option" "$name" || exit; done
}
qconf -sc && qconf -sq '*' && qconf -se global || exit
each -se $(qconf -sel 2>/dev/null)
each -sp $(qconf -spl 2>/dev/null)
"""
_QUEUE_LIMIT = re.compile(r"[hs]_(rt|cpu|fsize|data|stack|core|rss|vmem)")
_FIRST_KEYS = ("qname", "hostname", "pe_name")

_Settings = dict[str, str]


class CellLimits(Struct, frozen=True):
    """qconf's settings of each queue, host and parallel environment, by name."""

    consumables: frozenset[str] = frozenset()
    queues: Mapping[str, _Settings] = {}
    hosts: Mapping[str, _Settings] = {}
    environments: Mapping[str, _Settings] = {}

    def excesses(self, request: JobRequest) -> list[tuple[str, str]]:
        """Returns a resource and a sentence for each queue of the job's, or none if one may take it."""
        named = [name.partition("@")[0] for name in (request.queue or "").split(",")]
        # A pattern may stand for any of them.
        queues = list(dict.fromkeys(named) if self.queues.keys() >= set(named) else self.queues)
        found = [excess for queue in queues if (excess := next(self._exceeded(queue, request), None))]
        return found if len(found) == len(queues) else self._too_many_slots(queues, request)

    def _exceeded(self, queue: str, request: JobRequest) -> Iterator[tuple[str, str]]:
        for resource, asked in request.requests.items():
            most = self._offer(self.queues[queue], resource)
            if (amount := _number(asked)) is not None and amount > most[0]:
                yield resource, f"Asks for {resource}={asked}, but {queue} offers {most[1]}"

    def _offer(self, queue: _Settings, resource: str) -> tuple[float, str]:
        """Returns the most of a resource that a queue can give, as a number and as it is written."""
        offers = [_largest(_for_each_host(queue.get(resource, "")))] * bool(_QUEUE_LIMIT.fullmatch(resource))
        if resource in self.consumables:
            levels = (queue, self.hosts.get("global", {}))
            offers += [_capacity(level, resource) for level in levels]
            is_elsewhere = resource in queue or any(_mentions(level, resource) for level in levels)
            on_hosts = [
                _capacity(host, resource) if is_elsewhere or _may_have(host, resource) else (0, "none")
                for name, host in self.hosts.items()
                if name != "global"
            ]
            offers.append(max(on_hosts, default=(math.inf, "")))
        return min(offers, default=(math.inf, ""))

    def _too_many_slots(self, queues: Sequence[str], request: JobRequest) -> list[tuple[str, str]]:
        name = request.parallel_environment or ""
        if self.environments.get(name, {}).get("allocation_rule") != "$pe_slots":
            return []
        # A job can take slots of several queues on its host.
        most = sum(_largest(_for_each_host(self.queues[queue].get("slots", "")))[0] for queue in queues)
        sentence = f"Asks for {request.slots:,} slots on one host, but its queues offer {most:,.0f}"
        return [("slots", sentence)] if request.slots > most else []


def _number(text: str) -> float | None:
    return values.seconds(text) if ":" in text else values.amount(text)


def _largest(texts: Sequence[str]) -> tuple[float, str]:
    return max((math.inf if (number := _number(text)) is None else number, text) for text in texts)


def _for_each_host(setting: str) -> list[str]:
    """Returns the values in `4,[node1=8],[@big=16]`: the default, and those of some hosts."""
    return [setting.partition("[")[0].strip(", "), *re.findall(r"\[[^=\]]*=([^\]]*)\]", setting)]


def _capacity(settings: _Settings, resource: str) -> tuple[float, str]:
    lists = _for_each_host(settings.get("complex_values", ""))
    return _largest([values.requests(text).get(resource, "") for text in lists])


def _mentions(settings: _Settings, resource: str) -> bool:
    return any(f"{resource}=" in settings.get(key, "") for key in ("complex_values", "load_values"))


def _may_have(host: _Settings, resource: str) -> bool:
    """Whether the host has the resource, or is down, and so does not report what its load sensors find."""
    return _mentions(host, resource) or not _mentions(host, "load_avg")


def parse_limits(output: str) -> CellLimits:
    consumables, current = set(), None
    found: dict[str, dict[str, _Settings]] = {key: {} for key in _FIRST_KEYS}
    for words in map(str.split, output.replace("\\\n", "").splitlines()):
        if len(words) == 2 and words[0] in found:
            current = found[words[0]][words[1]] = {}
        elif words and current is not None:
            current[words[0]] = " ".join(words[1:])
        elif len(words) > 5 and words[3] == "<=" and words[5] in ("YES", "JOB", "HOST"):
            consumables.add(words[0])
    return CellLimits(frozenset(consumables), found["qname"], found["hostname"], found["pe_name"])


class QueueLimits:
    """Reads the cell's limits when a pending job has asked for something, at most once an hour."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self.known = CellLimits()
        self._asked_at = -math.inf

    async def read(self, lane: Lane) -> None:
        if time.monotonic() - self._asked_at > _REFRESH_AFTER:
            self._asked_at = time.monotonic()
            result = await self._host.run(Command(script("list-limits", _CONFIG)), lane)
            # Half a list would leave out the queue or host that fits.
            self.known = CellLimits() if result.status else parse_limits(result.output)

    def marked(self, job: Job, request: JobRequest) -> Job:
        """Returns the pending job, with `never_starts` set if none of its queues can take it."""
        if not (resources := sorted({resource for resource, _ in self.known.excesses(request)})):
            return job
        whose = "its queue" if request.queue and "," not in request.queue else "any queue"
        why = f"asks for more {' or '.join(resources)} than {whose} offers"
        return replace(job, never_starts=True, note=f"will never start: {why}")
