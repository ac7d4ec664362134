"""What `doctor` checks of a project. Each failure has the gcloud command that cures it."""

from collections.abc import AsyncIterator
from contextlib import suppress

from slurmtui.errors import PermissionDenied
from slurmtui.schedulers.capabilities import Finding
from slurmtui.schedulers.gcp.batch import Batch, WrongSetup
from slurmtui.schedulers.gcp.client import Clients, Google, Refused
from slurmtui.schedulers.gcp.definition import OWNER_LABEL
from slurmtui.schedulers.gcp.objects import Objects

STEPS = ("login", "project", "API", "region", "bucket")
_RIGHTS = [f"storage.objects.{verb}" for verb in ("get", "list", "create", "delete")]


async def check_setup(google: Google, batch: Batch, objects: Objects) -> AsyncIterator[Finding]:
    config = google.config
    login = await google.call("auth print-access-token", _log_in)
    # One question answers for three steps, and Google names only the first fault.
    fault = None
    try:
        await batch.page_of_jobs(f'{OWNER_LABEL}="doctor"', 1)
    except WrongSetup as error:
        fault = error
    yield Finding(login)
    for step, text in (("project", config.project), ("API", "Batch answers"), ("region", config.region)):
        if fault and fault.step == step:
            raise fault
        yield Finding("no problem found" if fault else text or "")
    await objects.under("", 1, deep=False)
    url = f"gs://{config.bucket}"
    rights = await objects.call(
        "test-permissions", "/", lambda c: c.bucket.test_iam_permissions(_RIGHTS, **c.patience)
    )
    if lacking := [right for right in _RIGHTS if right not in rights]:
        grant = f"gcloud storage buckets add-iam-policy-binding {url} --member=user:YOU"
        hint = f"Its owner can run: {grant} --role=roles/storage.objectUser"
        raise PermissionDenied(f"You lack {', '.join(lacking)} on {url}", hint=hint)
    keeps_versions = False
    # Who may use its objects need not be allowed to read its settings.
    with suppress(Refused):
        keeps_versions = await google.call(f"storage buckets describe {url}", _keeps_versions)
    cure = f"gcloud storage buckets update {url} --clear-soft-delete --no-versioning"
    if keeps_versions:
        yield Finding(f"{url} keeps and bills each version of a growing file. To stop that: {cure}", True)
    else:
        yield Finding(f"{url} can be read and written")


def _log_in(clients: Clients) -> str:
    if not clients.credentials:
        return "none is used for an endpoint on loopback"
    from google.auth.transport.requests import Request

    clients.credentials.refresh(Request())  # type: ignore[no-untyped-call]
    return "accepted"


def _keeps_versions(clients: Clients) -> bool:
    bucket = clients.bucket
    bucket.reload(**clients.patience)
    return bool(bucket.versioning_enabled or bucket.soft_delete_policy.retention_duration_seconds)
