"""A glance at the working directory of the job under the cursor."""

from slurmtui.config.keys import Scope
from slurmtui.tui.files.listing import Listing
from slurmtui.tui.jobs.pane import CaptionChanged, Subject
from slurmtui.tui.keys import Hints


class FilesTab(Listing):
    label = "Files"
    scope = Scope.JOBS
    hints: Hints = (
        ("back", "Back"),
        ("files", "Browse"),
        ("download", "Download"),
        ("leave_folder", "Up"),
        ("hidden_files", "Hidden"),
    )

    @property
    def caption(self) -> tuple[str, str]:
        return self.folder.path if self.folder else "", self.state

    @property
    def path(self) -> str | None:
        if self.folder is None:
            return None
        return self.folder.path_of(self.current) if self.current else self.folder.path

    def show_job(self, subject: Subject | None) -> None:
        before = self.job
        self.set_awake(subject is not None)
        self.set_job(subject.job if subject else None)
        if subject is None:
            self.go(None, None)
        elif before is None or (before.ref, before.workdir) != (subject.job.ref, subject.job.workdir):
            # A container's folder is often not known, and its cluster can then say what is needed.
            cluster = subject.cluster
            self.go(cluster, subject.job.workdir or (cluster.start_folder if cluster.path_map else None))

    def on_listing_changed(self) -> None:
        self.post_message(CaptionChanged())
