"""The calls to Cloud Batch, and the cure for each of its refusals."""

import asyncio
import re
import time
import uuid
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from slurmtui.errors import ActionFailed, ConnectionLost, LoginRefused, SlurmtuiError, Uncertain
from slurmtui.remote.reconnect import Outage
from slurmtui.schedulers.gcp.client import Answer, Clients, Google, Refused
from slurmtui.schedulers.gcp.messages import BatchJob, BatchTask, read_job, read_task
from slurmtui.timings import timings

if TYPE_CHECKING:
    from slurmtui.schedulers.gcp.request import VmRequest

JOB_ID = re.compile("[a-z](?:[a-z0-9-]{0,61}[a-z0-9])?")
TASKS_IN_A_PAGE = 500
_CREATE_TIMEOUT = 60


class WrongSetup(LoginRefused):
    """Batch cannot be used until the user has changed the project, its APIs or the region."""

    def __init__(self, step: str, title: str, detail: str, hint: str) -> None:
        super().__init__(title, detail, hint)
        self.step = step


class Batch:
    """The jobs of one project and region."""

    def __init__(self, google: Google) -> None:
        self._google = google
        self._parent = f"projects/{google.config.project}/locations/{google.config.region}"

    async def page_of_jobs(self, label: str, size: int, token: str = "") -> tuple[list[BatchJob], str]:
        """Returns the newest jobs with this `KEY="VALUE"`, and the token of the next page, if any."""
        request = {"parent": self._parent, "filter": f"labels.{label}", "order_by": "create_time desc"}

        def ask(clients: Clients) -> tuple[list[BatchJob], str]:
            page = clients.batch.list_jobs(
                {**request, "page_size": size, "page_token": token}, **clients.patience
            )
            if page.unreachable:
                raise ConnectionLost(
                    f"Batch cannot reach {page.unreachable[0]}", hint="Try again in a while."
                )
            return [read_job(job) for job in page.jobs], page.next_page_token

        return await self._read("batch jobs list", ask)

    async def job(self, job_id: str) -> BatchJob | None:
        def ask(clients: Clients) -> BatchJob:
            return read_job(clients.batch.get_job(name=f"{self._parent}/jobs/{job_id}", **clients.patience))

        return await self._read(f"batch jobs describe {job_id}", ask, [None])

    async def tasks(self, job_id: str) -> list[BatchTask]:
        """Returns the tasks that Batch lists, which are none until it has scheduled the job."""
        request = {"parent": f"{self._parent}/jobs/{job_id}/taskGroups/group0", "page_size": TASKS_IN_A_PAGE}

        def ask(clients: Clients) -> list[BatchTask]:
            return [read_task(task) for task in clients.batch.list_tasks(request, **clients.patience)]

        return await self._read(f"batch tasks list --job={job_id}", ask, [[]])

    async def cancel(self, job_id: str) -> None:
        request = {"name": f"{self._parent}/jobs/{job_id}"}
        await self._google.call(
            f"batch jobs cancel {job_id}",
            lambda clients: clients.batch.cancel_job(request, **clients.patience),
        )

    async def made_by(self, request: "VmRequest") -> bool:
        """Whether the request's job exists. Raises if another submit has its id."""
        if not (job := await self.job(request.job_id)):
            return False
        if not job.settings or job.settings.submission.tag != request.submission.tag:
            raise ActionFailed(
                f"Another job is already called {job.id}", hint="Submit it again, for a new id."
            )
        return True

    async def create(self, request: "VmRequest", definition: dict[str, Any]) -> None:
        """Makes the job once, however often it is sent. Raises Uncertain if it may or may not exist."""

        def send(clients: Clients) -> None:
            from google.cloud.batch_v1 import CreateJobRequest
            from google.protobuf.json_format import ParseDict

            once = uuid.uuid5(uuid.NAMESPACE_URL, f"slurmtui:{request.job_id}:{request.submission.tag}")
            message = CreateJobRequest(parent=self._parent, job_id=request.job_id, request_id=str(once))
            ParseDict({"job": definition}, CreateJobRequest.pb(message))
            clients.batch.create_job(message, timeout=_CREATE_TIMEOUT)

        deadline, outage = (
            time.monotonic() + timings().submit_outcome,
            Outage(first_pause=0.3, longest_pause=5),
        )
        while True:
            try:
                return await self._google.call(f"batch jobs submit {request.job_id}", send)
            except ConnectionLost as error:
                failure: SlurmtuiError = error
                if time.monotonic() < deadline:
                    await asyncio.sleep(outage.failed(error))
                    continue
            except (Refused, LoginRefused) as error:
                failure = error
                if not outage.failures and not (isinstance(error, Refused) and error.status == 409):
                    raise self._with_cure(error) from None
            break
        # A refusal of this try says nothing of the one before it.
        try:
            if await self.made_by(request):
                return None
        except (ConnectionLost, LoginRefused):
            pass
        raise Uncertain(
            f"It is not known whether {self._google.name} accepted the job",
            failure.title,
            f"Check `slurmtui jobs -c {self._google.name}` for {request.job_id} before submitting again.",
        )

    def _with_cure(self, error: SlurmtuiError) -> SlurmtuiError:
        if isinstance(error, Refused) and error.status == 403:
            error.hint = (
                "You need the roles batch.jobsEditor, and iam.serviceAccountUser for the VMs' account."
            )
        return error

    async def _read(
        self, shown: str, ask: Callable[[Clients], Answer], if_missing: list[Answer] | None = None
    ) -> Answer:
        try:
            return await self._google.call(shown, ask)
        except Refused as error:
            if if_missing and error.status == 404:
                return if_missing[0]
            raise self._wrong_setup(error) from None

    def _wrong_setup(self, error: Refused) -> WrongSetup:
        project, region = self._google.config.project, self._google.config.region
        if error.reason == "SERVICE_DISABLED":
            enable = f"gcloud services enable batch.googleapis.com compute.googleapis.com --project={project}"
            return WrongSetup("API", f"The Batch API is off in {project}", "", f"Run: {enable}")
        if error.reason == "BILLING_DISABLED":
            link = f"gcloud billing projects link {project} --billing-account=ACCOUNT"
            return WrongSetup("project", f"{project} has no billing account", "", f"Run: {link}")
        if error.reason == "LOCATION_POLICY_VIOLATED" or re.search(r"(?i)\blocation\b", error.message):
            hint = f"Choose one from: gcloud compute regions list --project={project}"
            return WrongSetup("region", f"Batch cannot be used in {region}", error.message, hint)
        role = "--member=user:YOU --role=roles/batch.jobsEditor"
        grant = f"gcloud projects add-iam-policy-binding {project} {role}"
        hint = f"Check its id with: gcloud projects list\nIf it is right, its owner can run: {grant}"
        return WrongSetup("project", f"The jobs of the project {project} cannot be read", error.message, hint)
