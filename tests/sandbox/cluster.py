"""One Slurm cluster: a controller and two nodes with 16 CPUs and four pretend GPUs each."""

import re
from functools import partial

from tests.sandbox.accounting import Accounting
from tests.sandbox.commands import BASE_ENVIRONMENT, SandboxError, execute, output
from tests.sandbox.ports import accepts
from tests.sandbox.release import slurm_release
from tests.sandbox.site import Site, write_file
from tests.sandbox.waiting import wait_until

SETTINGS = """\
ClusterName={name}
SlurmctldHost=localhost
SlurmctldPort={port}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser=root
AuthInfo=socket={munge}
MailProg=/bin/true
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid

# Nothing here needs cgroups or the hardware that the nodes claim to have.
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SlurmdParameters=config_overrides
ReturnToService=2

SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=500
GresTypes=gpu
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
PriorityType=priority/multifactor
PriorityWeightAge=100
PriorityWeightFairshare=1000
MaxArraySize=100001
MaxJobCount=300000
MinJobAge={min_job_age}
KillWait=2

AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=localhost
AccountingStoragePort={accounting_port}
AccountingStoragePass={munge}
AccountingStorageTRES=gres/gpu
{stored}
JobAcctGatherType=jobacct_gather/linux
JobAcctGatherFrequency=2

NodeName=DEFAULT CPUs=16 RealMemory=64000 Gres=gpu:a100:4
{nodes}
PartitionName=batch Nodes=ALL Default=YES MaxTime=2-00:00:00
PartitionName=gpu Nodes={name}-2 MaxTime=04:00:00
"""


class Cluster:
    def __init__(
        self, site: Site, name: str, accounting: Accounting, min_job_age: int, further: str = ""
    ) -> None:
        self.name = name
        self._site = site
        self._port = site.ports.take()
        self._nodes = {f"{name}-{number}": site.ports.take() for number in (1, 2)}
        folder = site.directory(name)
        site.directory(f"{name}/state")
        nodes = (f"NodeName={node} NodeHostname=localhost Port={port}" for node, port in self._nodes.items())
        settings = overridden(SETTINGS, further).format(
            name=name,
            port=self._port,
            folder=folder,
            munge=accounting.munge_socket,
            accounting_port=accounting.port,
            min_job_age=min_job_age,
            nodes="\n".join(nodes),
            stored="AccountingStoreFlags=job_comment,job_script"
            if slurm_release() >= (21, 8)
            else "AccountingStoreJobComment=YES",
        )
        self.conf = write_file(folder / "slurm.conf", settings)
        # Users get the loopback variables too, since srun listens as the daemons do.
        self.variables = {"SLURM_CONF": str(self.conf), **site.loopback_environment}
        self._environment = {**BASE_ENVIRONMENT, **self.variables}
        # Slurm only wants a device file for each GPU.
        for number in range(4):
            (folder / f"gpu{number}").symlink_to("/dev/null")
        write_file(folder / "gres.conf", f"Name=gpu Type=a100 File={folder}/gpu[0-3]\n")
        # The plugin for cgroup v2 needs systemd even when unused. From 24.05 it can be switched off.
        if slurm_release() >= (22, 5):
            plugin = "disabled" if slurm_release() >= (24, 5) else "cgroup/v1"
            write_file(folder / "cgroup.conf", f"CgroupPlugin={plugin}\n")

    def start(self) -> None:
        env = self._environment
        self._site.start(f"slurmctld-{self.name}", ["slurmctld", "-D"], partial(accepts, self._port), env)
        for node, port in self._nodes.items():
            self._site.start(f"slurmd-{node}", ["slurmd", "-D", "-N", node], partial(accepts, port), env)
        wait_until(self._all_idle, what=f"the nodes of {self.name} to register")

    def admin(self, *argv: str, check: bool = True) -> str:
        """Run a command as root, who administers the cluster."""
        return output(*argv, env=self._environment, check=check)

    def queued_state(self, job_id: str) -> str:
        """The job's state in the controller, or "" once that has forgotten it."""
        argv = ["squeue", "--noheader", "--states=all", "--array", "--format=%T", f"--jobs={job_id}"]
        result = execute(*argv, env=self._environment)
        if result.returncode and "Invalid job id" not in result.stderr:
            raise SandboxError(f"squeue failed on {self.name}: {result.stderr}")
        return _first_word(result.stdout)

    def accounted_state(self, job_id: str) -> str:
        """The job's state in accounting, or "" while accounting has no record of it."""
        said = self.admin("sacct", "-nXP", "--format=State,JobName,WorkDir", f"--jobs={job_id}")
        # When a quick job's end arrives before its start, its record is blank for some seconds.
        return "" if said.endswith("|allocation|\n") else _first_word(said.replace("|", " "))

    def live_jobs(self) -> list[str]:
        return sorted(set(self.admin("squeue", "--noheader", "--format=%F").split()))

    def use_up_id(self) -> int:
        """Take the next job id and return it. A trial submission does so without leaving a job."""
        result = execute("sbatch", "--test-only", "--wrap=true", env=self._environment)
        if not (match := re.search(r"Job (\d+) to start", result.stderr)):
            raise SandboxError(f"A trial submission failed on {self.name}: {result.stderr}")
        return int(match[1])

    def _all_idle(self) -> bool:
        states = self.admin("sinfo", "--noheader", "--Node", "--partition=batch", "--format=%T").split()
        return states == ["idle"] * len(self._nodes)


def overridden(settings: str, further: str) -> str:
    """Slurm warns about a key that is set twice."""
    keys = tuple(f"{line.partition('=')[0]}=" for line in further.splitlines())
    return "".join(line for line in settings.splitlines(keepends=True) if not line.startswith(keys)) + further


def _first_word(text: str) -> str:
    # sacct says "CANCELLED by 1000".
    return next(iter(text.split()), "")
