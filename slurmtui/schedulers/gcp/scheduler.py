"""The scheduler for Google Cloud."""

import getpass
import posixpath
import re
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from functools import cached_property

from slurmtui.base.units import format_time
from slurmtui.errors import NotFound, Uncertain, WrongOption
from slurmtui.model.change import Change, Verb
from slurmtui.model.job import Job
from slurmtui.model.job_id import in_array, parent_id_of
from slurmtui.model.limits import ClusterLimits
from slurmtui.model.log_file import LogFile
from slurmtui.model.spec import MAX_TASKS, Environment, JobSpec, Resources
from slurmtui.model.submission import OriginalSubmission, Submission, SubmitResult
from slurmtui.model.sweep import TaskRange
from slurmtui.remote.files.access import Files
from slurmtui.remote.host import Host
from slurmtui.schedulers.base import Listing, under
from slurmtui.schedulers.capabilities import (
    Charges,
    ChecksSetup,
    Containers,
    Finding,
    HasEvents,
    History,
    PathMap,
    Requeues,
)
from slurmtui.schedulers.gcp import checks
from slurmtui.schedulers.gcp.batch import Batch
from slurmtui.schedulers.gcp.bucket import Bucket
from slurmtui.schedulers.gcp.client import Google, Refused
from slurmtui.schedulers.gcp.config import GcpConfig
from slurmtui.schedulers.gcp.definition import job_definition
from slurmtui.schedulers.gcp.listing import Lister
from slurmtui.schedulers.gcp.request import VmRequest, render_script, with_vm_options
from slurmtui.schedulers.gcp.vm import log_name
from slurmtui.schedulers.sbatch.request import SbatchDialect
from slurmtui.timings import timings

_MAX_EVENTS = 15
_ONLY_WHOLE = "Batch cannot cancel one task. Cancel {} to stop all its tasks"


class GoogleCloud(SbatchDialect, Charges, ChecksSetup, Containers, HasEvents, History, Requeues):
    """Cloud Batch in one project and region, with its jobs' files in one bucket."""

    verbs = frozenset({Verb.CANCEL})
    first_index = 0
    unused_resources = frozenset({"partition", "account", "qos"})
    setup_steps = checks.STEPS
    copies_folder = True

    def __init__(self, host: Host, config: GcpConfig) -> None:
        self._name = host.name
        self._config = config
        self._google = Google(host, config)
        self._batch = Batch(self._google)
        self._bucket = Bucket(self._google)

    @cached_property
    def _owner(self) -> str:
        return self._config.owner or re.sub("[^a-z0-9_-]", "-", getpass.getuser().lower())[:63]

    @cached_property
    def _lister(self) -> Lister:
        return Lister(self._name, self._batch, self._owner)

    async def version(self) -> str | None:
        return "Google Cloud Batch"

    def check_setup(self) -> AsyncIterator[Finding]:
        return checks.check_setup(self._google, self._batch, self._bucket.objects)

    # Listing

    async def list_jobs(self) -> Listing:
        return Listing(await self._lister.current())

    async def describe(self, *job_ids: str) -> Listing:
        return Listing(under(job_ids, (await self.look_up_history(job_ids)).jobs))

    async def list_history(self, seconds: int, until: int = 0) -> Listing:
        return Listing(await self._lister.active_between(time.time() - seconds, time.time() - until))

    async def look_up_history(self, job_ids: Sequence[str]) -> Listing:
        return Listing(await self._lister.records(await self._lister.named(list(map(parent_id_of, job_ids)))))

    async def list_attempts(self, job_ids: Sequence[str]) -> Sequence[Job]:
        jobs = await self._lister.named(list(map(parent_id_of, job_ids)))
        return [record for job in jobs for record in (await self._lister.records_of(job)).every_attempt]

    async def events(self, job: Job) -> Sequence[str]:
        events = [
            event for found in await self._lister.named([parent_id_of(job.id)]) for event in found.events
        ]
        texts = ((event.time, re.sub(r" for job projects/\S+", ".", event.text)) for event in events)
        return [f"{format_time(moment)[11:]} {text}" for moment, text in texts][-_MAX_EVENTS:]

    # Submitting

    @property
    def usual_folder(self) -> str | None:
        return "/"

    def render(self, spec: JobSpec, task_range: TaskRange | None = None) -> bytes:
        return render_script(spec, task_range)

    def with_resources(self, submission: Submission, wanted: Resources, name: str | None) -> Submission:
        return super().with_resources(submission, with_vm_options(wanted, Environment()), name)

    def max_restarts(self, submission: Submission) -> int:
        return 0

    async def cluster_limits(self) -> ClusterLimits:
        return ClusterLimits()

    async def largest_array(self) -> int:
        return MAX_TASKS

    def cost(self, submission: Submission) -> str:
        return VmRequest(submission).cost

    async def warnings_for(self, submission: Submission) -> tuple[str, ...]:
        request = VmRequest(submission)
        job_definition(request, self._config, self._owner)
        return request.warnings

    async def submit(self, submission: Submission) -> SubmitResult:
        request = VmRequest(submission)
        if not await self._batch.made_by(request):
            await self._check_folder(request)
            await self._batch.create(request, job_definition(request, self._config, self._owner))
        return SubmitResult(self._name, request.job_id)

    async def _check_folder(self, request: VmRequest) -> None:
        """Makes the job's folder. What is wrong with it is cheaper to find now than on a VM."""
        files, folder = self._bucket.files, request.submission.workdir
        await (await files.writer()).make_folders(folder, {"": 0o755})
        # An image may have the file.
        if not (name := request.requirements) or (request.image and name.startswith("/")):
            return
        if name.startswith(("/", "~", "../")) or not await files.stat_many([posixpath.join(folder, name)]):
            raise WrongOption(
                f"The requirements file {name} is not in the job's folder",
                hint="Name it from the top of the folder that [code] uploads.",
            )

    async def find_submitted(self, submission: Submission, age: float) -> SubmitResult | None:
        request = VmRequest(submission)
        if await self._batch.made_by(request):
            return SubmitResult(self._name, request.job_id)
        # Nothing can take back a request that is on its way.
        if age < timings().submit_outcome + timings().sbatch:
            raise Uncertain(f"{self._name} has no job {request.job_id} yet, but its submit may still arrive")
        return None

    async def original_submission(self, job: Job) -> OriginalSubmission:
        found = await self._batch.job(parent_id_of(job.id))
        if not (found and found.settings):
            why = "slurmtui did not submit it" if found else "Batch no longer has it"
            raise NotFound(f"The script of {job.ref} is not known, as {why}", hint="Submit it as a new job.")
        return OriginalSubmission(found.settings.submission)

    async def change(self, change: Change, job_ids: Sequence[str]) -> Mapping[str, str]:
        refusals = {}
        for job_id in job_ids:
            if in_array(job_id):
                if parent_id_of(job_id) not in job_ids:
                    refusals[job_id] = _ONLY_WHOLE.format(parent_id_of(job_id))
                continue
            try:
                await self._batch.cancel(job_id)
            except Refused as error:
                if any(not job.has_ended for job in await self._lister.named([job_id])):
                    refusals[job_id] = error.message
        return refusals

    # Logs and files

    def path_map(self, storage: Files) -> PathMap:
        return self._bucket

    async def locate_log(self, job: Job, *, stderr: bool = False) -> Sequence[LogFile]:
        if not job.workdir:
            raise self._bucket.no_workdir(job)
        return [LogFile(posixpath.join(job.workdir, log_name(job.id)))]
