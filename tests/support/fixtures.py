import pytest

pytest.register_assert_rewrite("tests.support.laptop")

from tests.support.laptop import Laptop  # noqa: E402

pytest_plugins = [
    "tests.support.dealing",
    "tests.support.newcomer",
    "tests.support.skipping",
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
