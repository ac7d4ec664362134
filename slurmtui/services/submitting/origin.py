"""What a rerun takes over from the job that it repeats: its sweep's parameters, and its results to pull."""

import time
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from slurmtui.model.run import Run
from slurmtui.model.submission import Submission
from slurmtui.services.cluster import Cluster


class Origin(Struct, frozen=True, kw_only=True):
    cluster: Cluster
    submission: Submission
    """The rerun as it was proposed, before any edit."""
    run: Run | None
    whole: bool
    """Whether that was of all its tasks."""

    @property
    def pull(self) -> tuple[str, ...]:
        return self.run.results.pull if self.run and self.run.results else ()

    def next_run(self, cluster: Cluster, sent: Submission, job_id: str, own_folder: Path) -> Run:
        """The results of some tasks join those of the others. Any other rerun's go to `own_folder`."""
        before = self.run or Run(job_id=job_id, submitted_at=0, workdir=sent.workdir)
        results = before.results
        if results and not self.whole and self._has_the_proposed_tasks(cluster, sent):
            results = replace(results, earlier_jobs=(*results.earlier_jobs, before.job_id))
        elif results:
            results = replace(results, destination=str(own_folder), earlier_jobs=())
        now = int(time.time())
        return replace(
            before, job_id=job_id, submitted_at=now, workdir=sent.workdir, results=results, split=None
        )

    def _has_the_proposed_tasks(self, cluster: Cluster, sent: Submission) -> bool:
        """Other tasks, or the same in another place, would replace results that were good."""

        def tasks(submission: Submission) -> str:
            return (cluster.scheduler.asked_for(submission).array or "").partition("%")[0]

        in_place = cluster is self.cluster and sent.workdir == self.submission.workdir
        return in_place and tasks(sent) == tasks(self.submission)
