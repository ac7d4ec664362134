"""The headings that keep the logs of an array's tasks apart in one stream."""

from slurmtui.base.text import printable
from slurmtui.model.job import Job


class Headings:
    def __init__(self, job_id: str) -> None:
        self.at_line_start = True
        self._job_id = job_id
        self._writing_for: str | None = None

    def before(self, job: Job, data: bytes) -> bytes:
        """What goes in front of this piece of that job's log, which is mostly nothing."""
        heading = ""
        if job.id not in (self._job_id, self._writing_for):
            heading = ("" if self.at_line_start else "\n") + f"==> {printable(job.ref)} <==\n"
        self._writing_for, self.at_line_start = job.id, data.endswith(b"\n")
        return heading.encode()
