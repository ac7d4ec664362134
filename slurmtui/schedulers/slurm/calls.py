"""Runs Slurm's commands, and caches what is asked only once: its release, config and limits."""

from slurmtui.errors import ConnectionLost, NotAnswering, Unreachable
from slurmtui.model.limits import ClusterLimits
from slurmtui.remote.command import NO_SUCH_PROGRAM, Command, Result
from slurmtui.remote.host import Host
from slurmtui.remote.shell_pool import Lane
from slurmtui.schedulers.sbatch.request import SbatchDialect
from slurmtui.schedulers.slurm import limits, sbatch
from slurmtui.schedulers.slurm.limits import Partitions
from slurmtui.schedulers.slurm.log_paths import Naming, uses
from slurmtui.schedulers.slurm.parsing import Times
from slurmtui.schedulers.slurm.records import (
    ANSWER_LOST,
    NEWEST,
    NO_CONFIG,
    NO_CONTROLLER,
    SHORT_TIMEOUT,
    Release,
    query,
    release_in,
    version_in,
    without_config_warnings,
)
from slurmtui.schedulers.slurm.sacct import Accounting


class SlurmCalls(SbatchDialect):
    """The base of `Slurm` and of the capabilities that it mixes in. It calls none of them."""

    def __init__(self, host: Host, address: str | None = None) -> None:
        self._host = host
        self._address = address
        self._cluster = host.name
        self._times = Times(host.name, self._ask)
        self._partitions = Partitions(self._ask)
        self._accounting = Accounting(host.name, self._ask, self._times)
        self._release: Release | None = None
        self._host_names: dict[str, str] | None = None
        self._config: str | None = None
        self._cluster_limits: ClusterLimits | None = None

    async def version(self) -> str | None:
        result = await self._host.run(query("squeue", "--version"), Lane.ACTION)
        if result.status == NO_SUCH_PROGRAM or NO_CONFIG in result.stderr_text:
            return None
        # With a broken config, Slurm is there and yet prints no version.
        number = version_in(result.output)
        self._release = release_in(result.output)
        return f"Slurm {number}" if number else "Slurm"

    async def cluster_limits(self) -> ClusterLimits:
        if self._cluster_limits:
            return self._cluster_limits
        partitions = await self._send(limits.PARTITIONS)
        associations = await self._accounting.ask(limits.associations(self._host.account.user), SHORT_TIMEOUT)
        found = limits.parse_limits(partitions.output, associations.output, await self._settings())
        self._cluster_limits = None if self._accounting.hangs else found
        return found

    async def _settings(self) -> str:
        self._config = self._config or (await self._send(limits.CONFIG)).output
        return self._config

    async def _cluster_name(self) -> str:
        """Returns Slurm's own name for the cluster that our queries reach."""
        if name := sbatch.chosen_by(self._host.variables) or limits.cluster_name(await self._settings()):
            return name
        raise Unreachable(
            f"Slurm on {self._cluster} does not report its cluster name",
            hint="See `scontrol show config` there.",
        )

    async def _naming(self, patterns: str, lane: Lane) -> Naming:
        """Returns what these patterns of log names depend on. Slurm is asked only for that, and only once."""
        if not self._release and ("\\" in patterns or uses("NbrS", patterns)):
            await self.version()
        release = self._release or NEWEST
        if self._host_names is None and release < (25, 11) and uses("N", patterns):
            nodes = await self._ask(query("sinfo", "--all", "--Node", "--noheader", "--format=%N %n"), lane)
            self._host_names = dict(line.partition(" ")[::2] for line in nodes.output.splitlines())
        return Naming(release, self._host_names or {})

    async def _send(self, command: Command) -> Result:
        """Returns the result as `_ask` does, but also raises if the controller does not answer."""
        result = await self._ask(command)
        if any(text in result.stderr_text for text in (NO_CONTROLLER, *ANSWER_LOST)):
            raise self._not_answering(result)
        return result

    def _not_answering(self, result: Result) -> Unreachable:
        title = f"Slurm on {self._cluster} is not answering"
        return NotAnswering(title, result.stderr_text[-2000:], "Try again in a while.")

    async def _ask(self, command: Command, lane: Lane = Lane.ACTION) -> Result:
        """Runs the command, and raises only if Slurm is not installed or the connection is lost."""
        try:
            result = await self._host.run(command, lane)
        except ConnectionLost:
            # The next login may reach a node with another Slurm.
            self._accounting.forget_fields()
            self._release = self._host_names = None
            raise
        if result.status == NO_SUCH_PROGRAM or (result.status and NO_CONFIG in result.stderr_text):
            from slurmtui.config.save import without_a_scheduler

            what = "were not found" if result.status == NO_SUCH_PROGRAM else "find no slurm.conf"
            last_stderr = result.stderr_text.rpartition("\n")[2]
            raise Unreachable(
                f"Slurm's commands {what} on {self._cluster}",
                f"{last_stderr}\n{self._host.startup_output}".strip(),
                'If they need a module, add setup = "module load slurm" to this cluster in the config.\n'
                + without_a_scheduler(self._cluster, self._address),
            )
        return without_config_warnings(result)
