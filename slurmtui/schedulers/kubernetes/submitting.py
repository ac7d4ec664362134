"""Makes one Job of a script or a manifest, exactly once."""

import asyncio
import copy
import json
import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

from msgspec import Struct

from slurmtui.base.text import counted, decode
from slurmtui.errors import ActionFailed, LoginRefused, NameTaken, SlurmtuiError, Unreachable, UsageError
from slurmtui.model.job_id import parent_id_of
from slurmtui.model.pool import names_a_pool
from slurmtui.model.submission import Submission, SubmitResult
from slurmtui.remote.command import Result
from slurmtui.schedulers.kubernetes import manifest
from slurmtui.schedulers.kubernetes.config import KubernetesConfig
from slurmtui.schedulers.kubernetes.expiry import Expiry
from slurmtui.schedulers.kubernetes.kubectl import Kubectl
from slurmtui.schedulers.kubernetes.listing import Lister
from slurmtui.schedulers.kubernetes.manifest import Object, to_yaml
from slurmtui.schedulers.kubernetes.objects import KUEUE_QUEUE, NAME
from slurmtui.schedulers.kubernetes.request import PodRequest, is_script
from slurmtui.schedulers.submit_once import AnswerLost, SubmitOnce, retry_through_outages
from slurmtui.store.kubernetes_archive import Archive

_CREATE = ("create", "--filename=-", "--output=name")
_CREATED = re.compile(r"(?m)^job(?:\.batch)?/(\S+)$")
_TTL = "ttlSecondsAfterFinished"
_SHORT_TTL = 60
Remove = Callable[[Sequence[str]], Awaitable[None]]


class _Built(Struct, frozen=True):
    job: Object
    others: list[Object]
    """The other objects in its manifest, such as a ConfigMap."""
    request: PodRequest


class _Create(SubmitOnce):
    scheduler_name, program = "Kubernetes", "kubectl"
    # The API server gives up on a request after a minute, unless a site allows more.
    longest_request = 300
    refusals = (ActionFailed, LoginRefused, UsageError)

    def __init__(self, submission: Submission, kubectl: Kubectl, lister: Lister, archive: Archive) -> None:
        super().__init__(kubectl.host, submission)
        self._kubectl = kubectl
        self._lister = lister
        self._archive = archive

    async def _parse_answer(self, answer: Result) -> SubmitResult:
        try:
            created = _CREATED.search(decode(self._kubectl.checked(answer, ActionFailed)))
        except Unreachable as error:
            # The cluster may have taken it without its answer arriving.
            raise AnswerLost(error.title, error.detail or error.title) from None
        except ActionFailed as error:
            error.title, error.hint = f"{self._host.name} refused the job", "Fix that, and submit it again."
            if "AlreadyExists" in error.detail:
                error.hint = "It was created just now, or is outside `selector`. Give this one another name."
            raise
        if not created:
            raise AnswerLost(f"kubectl for {self._host.name} returned no Job name", answer.stderr_text)
        warnings = [line for line in answer.stderr_text.splitlines() if line.startswith("Warning:")]
        return SubmitResult(self._host.name, created[1], tuple(warnings))

    async def _look(self) -> tuple[str | None, bool]:
        """Looks among the cluster's Jobs, and those that were deleted from this machine."""
        tag = self._submission.tag
        if not (name := await self._lister.tagged(tag)):
            deleted = await asyncio.to_thread(self._archive.deleted)
            name = next(
                (parent_id_of(entry.jobs[0].id) for entry in deleted if entry.jobs[0].tag == tag), None
            )
        return name, True


class KubernetesSubmitter:
    """Builds the Job for a script or a manifest, and creates it."""

    def __init__(
        self, kubectl: Kubectl, lister: Lister, archive: Archive, expiry: Expiry, config: KubernetesConfig
    ) -> None:
        self._kubectl = kubectl
        self._host = kubectl.host
        self._lister = lister
        self._archive = archive
        self._expiry = expiry
        self._config = config
        # The form asks again after every key.
        self._last_read: tuple[bytes, list[Object]] | None = None

    async def manifest(self, submission: Submission) -> bytes:
        built = await self._build(submission)
        if not is_script(submission) and built.request.is_empty and not self._config.labels:
            return submission.script
        return "---\n".join(map(to_yaml, [*built.others, built.job])).encode()

    async def warnings_for(self, submission: Submission) -> tuple[str, ...]:
        built = await self._build(submission)
        request, warnings = built.request, built.request.warnings
        warnings += [
            f"Also applies {other['kind']} {other['metadata'].get('name')}" for other in built.others
        ]
        if len(request.tasks) > manifest.USUAL_PARALLELISM and not request.max_running:
            at_once = counted(built.job["spec"]["parallelism"], "task")
            warnings.append(f"Runs {at_once} at a time; max_running changes that")
        if (ttl := (built.job.get("spec") or {}).get(_TTL)) in range(_SHORT_TTL):
            warnings.append(f"With {_TTL}: {ttl}, its pod may be deleted before all of its log is read")
        if not is_script(submission):
            if submission.arguments:
                warnings.append("A manifest takes no arguments, so they are not used")
        elif b"sweep_out=" in submission.script and not (self._config.volumes or request.volumes):
            warnings.append(
                "{out} is not on a volume, so it is lost with the pod; `volumes` in the config keeps it"
            )
        return tuple(warnings)

    async def submit(self, submission: Submission, remove: Remove | None = None) -> SubmitResult:
        """Creates the Job. With `remove`, it replaces the Jobs that were submitted under its name.

        Without, only a manifest's own name can be taken, as every other Job gets a unique one.
        """
        built = await self._build(submission)
        metadata, body = built.job["metadata"], json.dumps(built.job).encode()
        name, title = metadata["name"], metadata["annotations"].get(NAME, metadata["name"])
        existing = await retry_through_outages(self._host, self._lister.jobs)
        if any((job.metadata.name, job.submit_tag) == (name, submission.tag) for job in existing):
            return SubmitResult(self._host.name, name)
        same_name = [job.metadata.name for job in existing if job.title == title or job.metadata.name == name]
        if name in same_name and not remove:
            raise self._name_taken(title, same_name)
        # A pool finds its workers by the name that they share.
        if (
            remove
            and same_name
            and not submission.is_rerun
            and not (built.request.name and names_a_pool(title))
        ):
            await self._dry_run(body)
            await remove(same_name)
        if built.others:
            others = json.dumps({"apiVersion": "v1", "kind": "List", "items": built.others}).encode()
            await retry_through_outages(
                self._host, lambda: self._kubectl.do("apply", "--filename=-", input=others)
            )
        result = await self._create(submission).send(self._kubectl.command(*_CREATE, input=body), "job")
        if _TTL in built.job["spec"]:
            # It may be gone before anything else looks.
            with suppress(SlurmtuiError):
                await self._expiry.note(await self._lister.named([result.job_id]))
        return result

    async def find_submitted(self, submission: Submission, age: float) -> SubmitResult | None:
        return await self._create(submission).find(age)

    def _create(self, submission: Submission) -> _Create:
        return _Create(submission, self._kubectl, self._lister, self._archive)

    async def _dry_run(self, body: bytes) -> None:
        """Raises if the cluster would refuse the Job, so that nothing is removed for it.

        The name is checked last, so AlreadyExists means that the rest is valid.
        """
        try:
            await self._kubectl.do(*_CREATE, "--dry-run=server", input=body)
        except ActionFailed as error:
            if "AlreadyExists" not in error.detail:
                raise ActionFailed(
                    f"{self._host.name} refused the job, so nothing was replaced", error.detail
                ) from None

    def _name_taken(self, title: str, same_name: Sequence[str]) -> NameTaken:
        refs = ", ".join(f"{self._host.name}:{name}" for name in same_name)
        return NameTaken(
            f'{self._host.name} already has a job named "{title}"',
            f"Replacing deletes {refs}, even while it runs. Its log is saved first.",
            "Add --replace, or give this one another name.",
        )

    async def _build(self, submission: Submission) -> _Built:
        request = PodRequest(submission)
        others: list[Object] = []
        if is_script(submission):
            job = manifest.for_script(submission, request, self._config)
        else:
            job, others = await self._read(submission)
        try:
            if not request.is_empty:
                manifest.apply_request(job, request, self._config)
            manifest.give_name(job, submission, request)
            if labels := self._config.labels:
                # Without them, `selector` would hide the Job from the user who submitted it.
                job["metadata"]["labels"] = labels | job["metadata"].get("labels", {})
        except (KeyError, IndexError, TypeError, AttributeError):
            raise UsageError(
                f"The Job in {submission.file_name} is not complete",
                hint="It needs metadata, and spec.template.spec.containers.",
            ) from None
        if request.held and (job["metadata"].get("labels") or {}).get(KUEUE_QUEUE):
            raise UsageError(
                "A Job in Kueue's queue cannot be held, as Kueue starts it once there is room",
                hint="Submit it without the hold, when it may run.",
            )
        return _Built(job, others, request)

    async def _read(self, submission: Submission) -> tuple[Object, list[Object]]:
        if not self._last_read or self._last_read[0] != submission.script:
            self._last_read = (submission.script, await self._convert(submission))
        found = copy.deepcopy(self._last_read[1])
        if any(item.get("kind") == "Secret" for item in found):
            raise UsageError(
                f"{submission.file_name} holds a Secret, and what is submitted is kept on this machine",
                hint="Make the Secret with kubectl, and take it out of the file.",
            )
        jobs = [item for item in found if (item.get("apiVersion"), item.get("kind")) == ("batch/v1", "Job")]
        if len(jobs) != 1:
            raise UsageError(
                f"{submission.file_name} holds {counted(len(jobs), 'Job')}",
                hint="Give a manifest with one batch/v1 Job, and use kubectl for anything else.",
            )
        return jobs[0], [item for item in found if item is not jobs[0]]

    async def _convert(self, submission: Submission) -> list[Object]:
        """Returns a manifest's objects. kubectl parses the YAML, so that it means just what it does there."""
        # A Job outside the namespace that is listed would never be seen. kubectl refuses it once told ours.
        namespace = self._config.namespace or decode(
            await self._kubectl.do("config", "view", "--minify", "--output=jsonpath={..namespace}")
        )
        args = (
            "create",
            f"--namespace={namespace or 'default'}",
            "--dry-run=client",
            "--validate=false",
        )
        try:
            reply = await self._kubectl.do(*args, "--filename=-", "--output=json", input=submission.script)
            return list(manifest.objects_in(decode(reply)))
        except (ActionFailed, ValueError) as error:
            raise UsageError(
                f"{submission.file_name} is not a manifest for {self._host.name}",
                error.detail if isinstance(error, ActionFailed) else str(error),
                "Fix the file. If it is for another namespace, add a cluster with that `namespace`.",
            ) from None
