"""The job that a rerun repeats, and what the rerun takes over from it."""

from msgspec import Struct

from slurmtui.model.run import Part, Run
from slurmtui.model.submission import Submission
from slurmtui.services.cluster import Cluster


class Origin(Struct, frozen=True, kw_only=True):
    cluster: Cluster
    submission: Submission
    """The rerun as it was proposed, before any edit."""
    run: Run | None
    part: Part | None
    whole: bool
    """Whether that was of all its tasks."""

    @property
    def pull(self) -> tuple[str, ...]:
        return self.run.results.pull if self.run and self.run.results else ()

    def is_in_place(self, cluster: Cluster, sent: Submission) -> bool:
        return cluster is self.cluster and sent.workdir == self.submission.workdir

    def joins_the_others(self, cluster: Cluster, sent: Submission) -> bool:
        """Whether its results go where the first try's did. Those of other tasks would replace good ones."""

        def tasks(submission: Submission) -> str:
            return (cluster.scheduler.asked_for(submission).array or "").partition("%")[0]

        return not self.whole and self.is_in_place(cluster, sent) and tasks(sent) == tasks(self.submission)
