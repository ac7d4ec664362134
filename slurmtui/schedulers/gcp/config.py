"""Google Cloud's keys in a cluster's config and in a job file. Every start imports this file."""

import ipaddress
import re
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar
from urllib.parse import urlsplit

from slurmtui.base.units import parse_size
from slurmtui.config.schema import JobKey, SchedulerConfig
from slurmtui.config.toml_file import wrong_key

DISK_FORM = 'a size from "30G" to "64T"'

_FORMS = {
    "project": (r"(?:[a-z0-9.-]+:)?[a-z0-9][a-z0-9-]{2,29}", 'the project\'s id, such as "my-project"'),
    "region": (r"[a-z]+(?:-[a-z]+)+[0-9]+", 'a region and not a zone, such as "europe-west4"'),
    "bucket": (r"[a-z0-9][a-z0-9._-]{1,220}[a-z0-9]", 'the name alone, such as "my-bucket", with no gs://'),
    "owner": (r"[a-z0-9_-]{1,63}", "up to 63 lower-case letters, digits, dashes and underscores"),
    "service_account": (r"[\w.-]+@[\w.-]+", "its email address"),
}


def is_loopback(endpoint: str) -> bool:
    host = urlsplit(endpoint).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def disk_size(text: str) -> int | None:
    """Returns the gigabytes of a disk, or None if the text is not DISK_FORM."""
    gigabytes = -(-(parse_size(text) or 0) // 2**30)
    return gigabytes if 30 <= gigabytes <= 65536 else None


def _check_disk(path: Path, key: str, text: str) -> None:
    if not disk_size(text):
        raise wrong_key(path, key, f"{text[:80]!r} is not the size of a disk", f"Give {DISK_FORM}.")


class GcpConfig(SchedulerConfig, frozen=True, kw_only=True):
    """The keys of a Google Cloud project in the config."""

    service: ClassVar[str] = "gcp"
    job_keys: ClassVar[Mapping[str, JobKey]] = {
        "resources.spot": JobKey(bool, "Use Spot VMs, and start a task again after a preemption."),
        "resources.machine_type": JobKey(str, "Such as `n2-highmem-8`, in place of the smallest that fits."),
        "resources.disk": JobKey(str, 'The size of the VM\'s disk, by default `"50G"`.', _check_disk),
        "environment.requirements": JobKey(
            str, "A file in the job's folder, for pip to install in a new venv."
        ),
    }

    project: str | None = None
    """The project's id."""
    region: str | None = None
    """Where the VMs run, such as `europe-west4`."""
    bucket: str | None = None
    """The bucket for code, logs and results."""
    owner: str | None = None
    """The label by which your jobs are listed, by default your login name on this machine."""
    service_account: str | None = None
    """The VMs' account, by default the project's Compute Engine account."""
    api_endpoint: str = "https://batch.googleapis.com"
    """Another address for Batch. One on loopback gets no credentials."""
    storage_endpoint: str = "https://storage.googleapis.com"
    """The same for Storage, which the VMs use too."""

    @property
    def identity(self) -> list[str | None]:
        return [self.project, self.region] if self.project or self.region else []

    def check(self, path: Path, key: str) -> None:
        for name, (pattern, form) in _FORMS.items():
            if (text := getattr(self, name)) is not None and not re.fullmatch(pattern, text):
                raise wrong_key(path, f"{key}.{name}", f"{text[:80]!r} cannot be used", f"Give {form}.")
        for name in ("api_endpoint", "storage_endpoint"):
            url = getattr(self, name)
            found = re.fullmatch(r"http(s?)://(?:[\w.-]+|\[::1\])(?::[0-9]{1,5})?/?", url)
            if not found or not (found[1] or is_loopback(url)):
                hint = 'Write it as "https://HOST". Only an address on loopback may use http.'
                raise wrong_key(path, f"{key}.{name}", "not a safe address", hint)
