"""The examples in docs/python.md run, and pass a strict type check as a user's program."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
EXAMPLES = re.findall(
    r"^```python\n(.*?)^```", (ROOT / "docs/python.md").read_text(), re.MULTILINE | re.DOTALL
)

# The web service that the page describes. The server refuses its visitor's key.
SERVICE = """
import asyncio
import os

import slurmtui


async def job_state(key_file: str, job_id: str) -> tuple[int, str]:
    cluster = {
        "host": "alpha",
        "ssh_config": os.environ["SERVICE_SSH_CONFIG"],
        "identity_file": key_file,
        "transport": "asyncssh",
    }
    try:
        async with slurmtui.AsyncClient(clusters={"alpha": cluster}) as client:
            job = await client.attach(job_id)
            return 200, await job.status()
    except slurmtui.KeyRefused as error:
        return 403, error.title
    except slurmtui.NotFound as error:
        return 404, error.title
    except slurmtui.UsageError as error:
        return 400, error.title
    except slurmtui.SlurmtuiError as error:
        return 502, error.title


status, text = asyncio.run(job_state(os.environ["VISITOR_KEY"], "48213"))
assert status == 403, text
"""
EXAMPLES.append(SERVICE)
# test_api_results.py runs the search.
ON_SLURM = [example for example in EXAMPLES if "optuna" not in example]

MISTAKES = """
from typing import assert_type
import slurmtui

job = slurmtui.Client().attach("alpha:1")
assert_type(job.wait().exit_code, int | None)
assert_type(next(job.follow()), slurmtui.LogChunk)
assert_type(job.ranking("loss")[0].value, float | None)
job.tasks()[0].ref = ""  # type: ignore[misc]
job.wait(5)  # type: ignore[call-arg]
job.info().state = slurmtui.State.FAILED  # type: ignore[misc]
slurmtui.Clinet  # type: ignore[attr-defined]
"""


@pytest.mark.long
@pytest.mark.parametrize("example", ON_SLURM, ids=["first", "sweep", "async", "service"])
def test_an_example_runs(example, sandbox, laptop):
    environment = os.environ | {
        "SLURMTUI_CONFIG": str(laptop.config),
        "SERVICE_SSH_CONFIG": str(sandbox.ssh_config),
        "VISITOR_KEY": str(sandbox.wrong_key),
    }
    argv = [sys.executable, "-W", "default", laptop.file("example.py", example)]
    result = subprocess.run(argv, cwd=laptop.folder, env=environment, capture_output=True, text=True)
    assert (result.returncode, re.sub(r".* (not started|no output) yet.*\n", "", result.stderr)) == (0, "")


@pytest.mark.long
def test_programs_pass_a_strict_type_check(tmp_path):
    """On PYTHONPATH the package counts as installed, so mypy reads it only if it has py.typed."""
    for number, program in enumerate([*EXAMPLES, MISTAKES]):
        (tmp_path / f"program_{number}.py").write_text(program)
    argv = [sys.executable, "-m", "mypy", "--strict", "."]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    result = subprocess.run(argv, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.stdout == f"Success: no issues found in {len(EXAMPLES) + 1} source files\n"
