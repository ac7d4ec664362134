"""Runs commands inside a Slurm job, as a step that shares its resources, and starts interactive jobs."""

from collections.abc import Sequence

from slurmtui.errors import ActionFailed
from slurmtui.model.job import Job
from slurmtui.remote.command import Command, script
from slurmtui.schedulers.capabilities import Allocates, SupportsExec
from slurmtui.schedulers.sbatch.options import parse_options
from slurmtui.schedulers.slurm import sbatch
from slurmtui.schedulers.slurm.calls import SlurmCalls
from slurmtui.schedulers.slurm.records import query
from slurmtui.schedulers.slurm.sbatch import of_enclosing_job

# With bash where we have it, since dash would drop exported functions such as `module`.
_SRUN = 'text=$1; [ -z "$2" ] || printf "%s\\n" "$2"; shift 2; exec srun "$@" "${BASH:-/bin/sh}" -c "$text"'
_STEP_START_TIMEOUT = 10


class SlurmExec(SlurmCalls, SupportsExec, Allocates):
    """The part of `Slurm` that runs shells and commands through srun."""

    async def nodes_of(self, job: Job) -> Sequence[str]:
        listed = job.node_list or ""
        if "[" in listed:
            return (await self._ask(query("scontrol", "show", "hostnames", listed))).output.split()
        return [node for node in listed.split(",") if node]

    async def address_of(self, node: str) -> str:
        result = await self._send(
            query("sinfo", "--all", "--noheader", "--Node", f"--nodes={node}", "--format=%N %o")
        )
        for line in result.output.splitlines():
            if len(fields := line.split()) == 2 and fields[0] == node:
                return fields[1]
        raise ActionFailed(
            f"Slurm gives no address for {node}",
            result.stderr_text,
            f"See `scontrol show node {node}` there.",
        )

    def enter(self, job: Job, node: str, text: str, *, terminal: bool) -> Command:
        options = [
            *(
                f"--jobid={job.raw_id or job.id}",
                "--overlap",
                f"--nodelist={node}",
                "--nodes=1",
                "--ntasks=1",
            ),
            *("--job-name=slurmtui", f"--immediate={_STEP_START_TIMEOUT}", "--export=ALL", "--mpi=none"),
            *([f"--chdir={job.workdir}"] if job.workdir else []),
            # Otherwise output is held back until a line is whole.
            "--pty" if terminal else "--unbuffered",
        ]
        # Of several clusters, srun could pick one where the id is another job's.
        return self._srun(
            options, text, unset=() if sbatch.chosen_by(self._host.variables) else ("SLURM_CLUSTERS",)
        )

    async def allocate(self, native_options: Sequence[str], text: str) -> Command:
        pin = await sbatch.pin(
            self._host.name,
            self._cluster_name,
            ("--clusters", parse_options(native_options).get("--clusters")),
            ("SLURM_CLUSTERS", self._host.variables.get("SLURM_CLUSTERS")),
        )
        return self._srun(
            ["--job-name=interactive", *native_options, *pin.options, "--pty"], text, *pin.warnings
        )

    def _srun(
        self, options: Sequence[str], text: str, warning: str = "", unset: Sequence[str] = ()
    ) -> Command:
        unset = (*of_enclosing_job(self._host.variables), *unset)
        shown = str(Command(("srun", *options)))
        return Command(script("srun", _SRUN, text, warning, *options), unset=unset, shown=shown)
