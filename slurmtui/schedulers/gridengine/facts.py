"""What was asked for a job. Only the queue tells it, and accounting keeps little of it."""

import posixpath
import re

from msgspec import Struct

from slurmtui.model.job import Job, State
from slurmtui.model.job_id import index_ranges
from slurmtui.remote.host import Account
from slurmtui.schedulers.gridengine import values
from slurmtui.schedulers.gridengine.config import GridEngineConfig

TAG, ONLY_TASKS = "slurmtui", "slurmtui_tasks"
"""In a job's context: its submit's tag, and the tasks that are meant if its range has others."""

_VARIABLE = re.compile(r"\$(HOME|USER|JOB_ID|JOB_NAME|HOSTNAME|TASK_ID)")


class Names(Struct, frozen=True):
    """What each site names as it likes."""

    gpu: str = "gpu"
    memory: str = "h_vmem"
    parallel_environment: str = "smp"

    @classmethod
    def of(cls, config: GridEngineConfig) -> "Names":
        usual = cls()
        return cls(
            config.gpu_resource or usual.gpu,
            config.memory_resource or usual.memory,
            config.parallel_environment or usual.parallel_environment,
        )


class Facts(Struct, frozen=True, kw_only=True):
    number: str
    submit: int
    name: str
    workdir: str | None = None
    stdout: str | None = None
    stderr: str | None = None
    """As -o and -e take them, with a `/` after a folder. None is the usual name."""
    merged: bool = False
    interactive: bool = False
    tasks: str | None = None
    cap: int | None = None
    slots: int = 1
    parallel_environment: str | None = None
    requests: dict[str, str] = {}
    queue: str | None = None
    script: str | None = None
    arguments: tuple[str, ...] = ()
    tag: str | None = None

    @property
    def task_ids(self) -> list[str]:
        if self.tasks is None:
            return [self.number]
        return [f"{self.number}_{index}" for each in index_ranges(self.tasks) for index in each]


class Cell(Struct, frozen=True):
    """Turns facts into the common record."""

    name: str
    account: Account
    names: Names

    def job(self, facts: Facts, job_id: str, state: State, node: str | None = None) -> Job:
        for_each_slot = values.amount(facts.requests.get(self.names.memory))
        limit = facts.requests.get("h_rt") or facts.requests.get("s_rt")
        return Job(
            cluster=self.name,
            id=job_id,
            name=facts.name,
            state=state,
            user=self.account.user,
            partition=facts.queue,
            node_list=node,
            # Only its parallel environment knows whether slots are spread.
            node_count=1 if facts.slots == 1 else None,
            cpus=facts.slots,
            gpus=values.whole(facts.requests.get(self.names.gpu)),
            memory=int(for_each_slot * facts.slots) if for_each_slot else None,
            submit=facts.submit,
            time_limit=values.seconds(limit),
            workdir=facts.workdir,
            tag=facts.tag or "",
            stdout=self.log_path(facts, job_id, node, stderr=False),
            stderr=self.log_path(facts, job_id, node, stderr=not facts.merged),
        )

    def log_path(self, facts: Facts, job_id: str, node: str | None, *, stderr: bool) -> str | None:
        pattern = (facts.stderr if stderr else facts.stdout) or ""
        if not facts.workdir or facts.interactive or "[" in job_id or ("$HOSTNAME" in pattern and not node):
            return None
        number, _, task = job_id.partition("_")
        if not pattern or pattern.endswith("/"):
            pattern += f"$JOB_NAME.{'e' if stderr else 'o'}$JOB_ID{'.$TASK_ID' if task else ''}"
        words = {
            "HOME": self.account.home,
            "USER": self.account.user,
            "JOB_ID": number,
            "JOB_NAME": facts.name,
            "HOSTNAME": node or "",
            "TASK_ID": task or "undefined",
        }
        return self.account.absolute(_VARIABLE.sub(lambda match: words[match[1]], pattern), facts.workdir)

    def fixed_path(self, facts: Facts, pattern: str | None) -> str | None:
        """The path, unless it depends on the job's id or node."""
        if not pattern or re.search(r"\$(JOB_ID|HOSTNAME|TASK_ID)", pattern):
            return None
        probe = Facts(number="0", submit=0, name=facts.name, workdir=facts.workdir, stdout=f"{pattern}/.")
        return self.log_path(probe, "0", None, stderr=False)

    def log_folders(self, facts: Facts) -> set[str]:
        patterns = (facts.stdout, None if facts.merged else facts.stderr)
        folders = (self.fixed_path(facts, posixpath.dirname(each)) for each in patterns if each)
        return {folder for folder in folders if folder}
