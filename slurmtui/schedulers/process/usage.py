"""What a plain process uses while it runs, from /proc. Once it has ended only its time is on record."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from slurmtui.errors import Unreachable
from slurmtui.model.job import Job
from slurmtui.remote.command import Command, script
from slurmtui.remote.host import Host
from slurmtui.schedulers.capabilities import Measures
from slurmtui.schedulers.process.request import Machine

if TYPE_CHECKING:
    from slurmtui.model.usage import Measured

# Each task leads a session. Its birth is checked, since the number may have gone to another process.
# With the name cut out of /proc's line, 5 is the session, 13 to 16 are ticks (with those of children
# that have ended), 21 is the birth and 23 the resident pages.
_SAMPLE = """
cd "$1" || exit
shift
[ -r /proc/self/stat ] || exit 0
read -r boot </proc/sys/kernel/random/boot_id
{
  for id; do
    case $id in *_*) task=${id#*_} ;; *) task=0 ;; esac
    cat "${id%_*}/events" "${id%_*}/spare/$task" 2>/dev/null |
      awk -v id="$id" -v task="$task" '$2 == "start" && $3 == task { print "task", id, $4, $1 }'
  done
  cat /proc/[0-9]*/stat 2>/dev/null
} | awk -v boot="$boot" -v now="$(date +%s)" -v hertz="$(getconf CLK_TCK)" -v page="$(getconf PAGESIZE)" '
  $1 == "task" { id[$3] = $2; start[$3] = $4; next }
  sub(/ \\(.*\\) /, " ") {
    ticks[$5] += $13 + $14 + $15 + $16
    pages[$5] += $23
    if (($1 ":" $21 "@" boot) in id) leader[$1 ":" $21 "@" boot] = $1
  }
  END {
    if (hertz && page) for (name in leader) printf "%s %.0f %.0f %.0f\\n", id[name], now - start[name],
      ticks[leader[name]] * 1000 / hertz, pages[leader[name]] * page
  }'
"""

_LIVE = "With no scheduler, peak memory, GPU use and energy are not recorded."
_NOT_LIVE = "With no scheduler, CPU and memory are known only while it runs, on Linux. Nothing records them."


def sample_command(jobs_folder: str, job_ids: Sequence[str]) -> Command:
    return Command(script("measure-jobs", _SAMPLE, jobs_folder, *job_ids))


def parse_samples(output: str) -> dict[str, "Measured"]:
    """Each line has an id, its seconds so far, its milliseconds of CPU and its bytes of memory."""
    from slurmtui.model.usage import Measured

    samples = {}
    for job_id, *figures in filter(None, map(str.split, output.split("\n"))):
        if len(figures) == 3 and all(each.isascii() and each.isdigit() for each in figures):
            elapsed, cpu, memory = map(int, figures)
            samples[job_id] = Measured(
                elapsed=elapsed, cpu_used=cpu / 1000, memory_now=memory or None, notes=(_LIVE,)
            )
    return samples


class ProcessUsage(Measures):
    _host: Host

    @abstractmethod
    async def _machine(self) -> Machine: ...

    async def measure(self, jobs: Sequence[Job]) -> Mapping[str, "Measured"]:
        from slurmtui.model.usage import Measured

        samples = {}
        if running := [job.id for job in jobs if job.active]:
            result = await self._host.run(sample_command((await self._machine()).jobs_folder, running))
            if result.status != 0:
                title = f"The processes on {self._host.name} cannot be measured"
                raise Unreachable(title, result.complaint, "Try again in a while.")
            samples = parse_samples(result.output)
        return {
            job.id: samples.get(job.id) or Measured(final=not job.active, notes=(_NOT_LIVE,)) for job in jobs
        }
