from contextlib import ExitStack

import pytest

from slurmtui.timings import timings, using_timings

pytest.register_assert_rewrite("tests.support.laptop")

from tests.support.laptop import Laptop  # noqa: E402

pytest_plugins = [
    "tests.support.dealing",
    "tests.support.newcomer",
    "tests.support.sharing",
    "tests.support.skipping",
    "tests.support.slurm_calls",
    "tests.support.gcp_site",
    "tests.support.gridengine_site",
    "tests.support.kubernetes_site",
]


@pytest.fixture
def laptop(sandbox, tmp_path):
    """Configured with the sandbox's two clusters."""
    return Laptop(tmp_path, sandbox.ssh_config).configure("alpha", "beta")


@pytest.fixture
def offline_laptop(tmp_path):
    return Laptop(tmp_path)


@pytest.fixture
def set_timings():
    """Changes the product's timings until the test ends, here and in the commands of `laptop.run`."""
    with ExitStack() as stack:
        yield lambda **changes: stack.enter_context(using_timings(timings()._replace(**changes)))
