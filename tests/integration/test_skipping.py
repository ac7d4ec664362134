"""Where sandboxes are required, only the kernel excuses one."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.sandbox.commands import PATH
from tests.sandbox.kubernetes import check_kernel
from tests.sandbox.requirements import check_machine
from tests.support.skipping import started_or_skipped

pytestmark = pytest.mark.long


def run_pytest(tmp_path, *before, tests, path):
    (file := tmp_path / "test_them.py").write_text(
        "".join(f"def test_{name}({name}): pass\n" for name in tests)
    )
    argv = [
        *before,
        sys.executable,
        "-m",
        "pytest",
        "-p",
        "tests.support.fixtures",
        "-p",
        "no:cacheprovider",
        file,
    ]
    environment = os.environ | {"SLURMTUI_REQUIRE_SANDBOX": "1", "PATH": path}
    return subprocess.run(
        argv, cwd=Path(__file__).parents[2], env=environment, capture_output=True, text=True
    )


@pytest.fixture(autouse=True)
def _a_machine_that_could():
    with started_or_skipped("Kubernetes", _checked()):
        yield


@contextmanager
def _checked():
    check_machine(gridengine=True)
    check_kernel()
    yield


def test_without_namespaces_they_are_skipped_with_the_reason(tmp_path):
    powerless = ("setpriv", "--bounding-set=-sys_admin", "--inh-caps=-sys_admin")
    result = run_pytest(tmp_path, *powerless, tests=("gridengine", "kubernetes"), path=os.environ["PATH"])
    assert result.returncode == 0, result.stdout
    for name in ("Grid Engine", "Kubernetes"):
        assert f"1 tests against real {name} were skipped" in result.stdout
    assert result.stdout.count("Why: This kernel gives no namespaces") == 2


def test_without_its_programs_kubernetes_fails(tmp_path):
    result = run_pytest(tmp_path, tests=("kubernetes",), path=PATH)
    assert result.returncode == 1
    assert "The programs of Kubernetes are not installed" in result.stdout
