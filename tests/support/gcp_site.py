"""The stand-in for Google Cloud as fixtures, and as a kind of site for the contract tests."""

import pytest
import tomli_w

from tests.sandbox import wait_until
from tests.support.dialects import SBATCH, Dialect, Lack
from tests.support.laptop import Laptop
from tests.support.skipping import started_or_skipped
from tests.support.twins import FOLDER

DIALECT = Dialect(
    task_index="SLURMTUI_TASK_ID",
    options=SBATCH.options,
    refused_options=SBATCH.refused_options,
    lacks=frozenset({Lack.LOG_FILES, Lack.TASK_CHANGES, Lack.OWNERS, Lack.SHARED_FILES, Lack.EXACT_SIZES}),
)


@pytest.fixture
def cloud(monkeypatch, set_timings, tmp_path):
    """The stand-in. Looking for credentials fails, here or in a command, before any address is tried."""
    import google.auth

    from tests.sandbox.gcp import GoogleCloud

    monkeypatch.setattr(google.auth, "default", lambda **_: pytest.fail("Credentials were looked for."))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "no credentials"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    set_timings(cloud_log=0.1, cloud_files=0.3, cloud_retries=3, first_poll_of_a_wait=0.2)
    with started_or_skipped("Google Cloud's stand-in", GoogleCloud()) as started:
        yield started
    assert started.mistakes == []
    assert started.token or not any(request.headers["Authorization"] for request in started.requests)


class CloudUser(Laptop):
    """A laptop that knows the stand-in as the cluster `cloud`."""

    def job_file(self, command, name="job", **tables):
        return self.file(f"{name}.toml", tomli_w.dumps({"name": name, "command": command} | tables))

    def submit(self, command, *options, **tables):
        """Returns the job's id."""
        file = self.job_file(command, **tables)
        return self.run("submit", "-c", "cloud", file, "--yes", *options).stdout.strip().partition(":")[2]

    def until_state(self, job_id, *states):
        def info():
            return found if (found := self.json("info", f"cloud:{job_id}"))["state"] in states else None

        return wait_until(info, 60, f"{job_id} to be {states}")


@pytest.fixture
def cloud_user(cloud, tmp_path):
    return CloudUser(tmp_path).configure(cloud=cloud.settings)


def prepare(kind, request, tmp_path):
    (folder := tmp_path / FOLDER).mkdir()
    # The bucket gets a folder with the same path.
    (cloud := request.getfixturevalue("cloud")).storage.put(f"{str(folder)[1:]}/", b"")
    return Laptop(tmp_path).configure(site=cloud.settings), folder
