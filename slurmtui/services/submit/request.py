"""What to submit, before it is planned: a request, and the job that a rerun repeats."""

import secrets
import time
from collections.abc import Sequence

from msgspec import Struct, field
from msgspec.structs import replace

from slurmtui.model.job import Job
from slurmtui.model.run import FormValues, Part, Run, Source
from slurmtui.model.spec import JobSpec
from slurmtui.model.submission import Submission
from slurmtui.services.cluster import Cluster

_INPUT_OPTIONS = ("--export", "--wrap", "-v")


class RerunSource(Struct, frozen=True, kw_only=True):
    """The job that a rerun repeats, and what the rerun takes over from it."""

    cluster: Cluster
    submission: Submission
    """The rerun as it was proposed, before any edit."""
    original: Submission
    """The attempt that it repeats, as that was submitted."""
    job: Job
    run: Run | None
    part: Part | None
    whole: bool
    """Whether the proposed rerun was of all the job's tasks."""
    others: "tuple[RerunSource, ...]" = ()
    """The other jobs of its run that are rerun in the same submit, unless it is edited."""
    source: Source = Source()
    uploads: bool = False
    """Whether it gets a new snapshot of `source.code`, beside the folder in `submission`."""

    @property
    def place(self) -> str:
        if self.uploads:
            return "a new snapshot, without the files that earlier attempts wrote"
        return self.submission.place

    def request(self) -> "PlanRequest":
        """Returns the request for the rerun as it was proposed."""
        return PlanRequest(
            spec=self.with_code(JobSpec(code=self.source.code if self.uploads else None)), origin=self
        )

    def with_code(self, spec: JobSpec) -> JobSpec:
        """Returns the spec with the files that the job was sent besides those of its `code`."""
        if not spec.code:
            return spec
        include = self.source.include if spec.code == self.source.code else ()
        return replace(spec, include=include, input_files=self.source.input_files)

    @property
    def pull(self) -> tuple[str, ...]:
        return self.run.results.pull if self.run and self.run.results else ()

    def is_another_attempt(self, cluster: Cluster, sent: Submission, has_new_code: bool) -> bool:
        """Whether it does the same work again. Other inputs, or a folder picked by hand, make a new run."""
        if cluster is not self.cluster or (sent.workdir != self.submission.workdir and not has_new_code):
            return False
        is_an_array = bool(self._tasks(sent)) == bool(self._tasks(self.original) or self.job.array_id)
        return is_an_array and _inputs(sent) == _inputs(self.original)

    def joins_the_others(self, sent: Submission) -> bool:
        """Whether the results go where the last attempt's did. Other tasks' would replace good ones."""
        return not self.whole and self._tasks(sent) == self._tasks(self.submission)

    def _tasks(self, submission: Submission) -> str:
        return (self.cluster.scheduler.requested_resources(submission).array or "").partition("%")[0]


def _inputs(submission: Submission) -> tuple[tuple[str, ...], set[str]]:
    """Returns the script's arguments, and the variables that options such as `--export=LR=3` set."""
    words = submission.native_options
    pairs = zip(("", *words), words, strict=False)
    return submission.arguments, {
        word.partition("=")[2] if word.startswith("--") else word
        for before, word in pairs
        if before in _INPUT_OPTIONS or (word.partition("=")[0] in _INPUT_OPTIONS and "=" in word)
    }


def new_tag() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(4)}"


class PlanRequest(Struct, frozen=True, kw_only=True):
    """What to submit, and which jobs it waits for."""

    spec: JobSpec = JobSpec()
    job_file: str | None = None
    """The local path of the job file that `spec` was read from."""
    native_options: tuple[str, ...] = ()
    after: Sequence[Job] = ()
    after_any_end: bool = False
    """Whether it starts however the `after` jobs end. Otherwise they must succeed."""
    tag: str = field(default_factory=new_tag)
    """The submit's unique tag. Sent again with the same tag, it makes no further jobs."""
    origin: RerunSource | None = None
    """The job to rerun, if any. With no script in `spec`, it is submitted as it was proposed."""
    form: FormValues | None = None
    """How the submit form offers it again."""
