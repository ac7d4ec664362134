"""The program as it is installed, and as a shell script uses it."""

import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from slurmtui import __version__
from tests.support.terminal import Terminal

ROOT = Path(__file__).parents[3]
# Read before a test gets its private HOME, so that pip keeps the developer's settings and cache.
FOR_PIP = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


def run(*argv, **options):
    result = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


@pytest.mark.long
@pytest.mark.timeout(600)
def test_a_wheel_in_a_fresh_environment_runs_the_demo_a_command_and_the_app(sandbox, laptop, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.chdir(laptop.folder)
    pip, venv = (sys.executable, "-m", "pip"), laptop.folder / "venv"
    run(*pip, "wheel", "--no-deps", "--wheel-dir", "dist", ROOT, env=FOR_PIP)
    (wheel,) = Path("dist").glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    sources = (path for path in ROOT.glob("slurmtui/**/*") if path.is_file() and path.suffix != ".pyc")
    assert packed == {str(path.relative_to(ROOT)) for path in sources}

    run(sys.executable, "-m", "venv", "--without-pip", venv)
    run(*pip, "--python", venv / "bin/python", "install", "--no-compile", wheel, env=FOR_PIP)
    found = run(venv / "bin/python", "-c", "import slurmtui; print(slurmtui.__file__)").stdout
    assert Path(found.strip()).is_relative_to(venv)

    program = (venv / "bin/slurmtui", "--config", laptop.config)
    assert re.search(r"^alpha:\d+ +train +RUNNING", run(*program, "demo").stdout, re.MULTILINE)
    job = sandbox.sbatch("alpha", "echo from the wheel; sleep 300", cwd=sandbox.folder("wheel"))
    sandbox.wait_for("alpha", job, "RUNNING")
    assert run(*program, "status", f"alpha:{job}").stdout == "RUNNING\n"
    with Terminal([*program, "-c", "alpha"], size=(120, 30)) as terminal:
        terminal.see("● alpha", "from the wheel")
        terminal.press("q")
        terminal.see("exit=0")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [("--help", "Usage: slurmtui"), ("submit --help", "--dry-run"), ("--version", __version__)],
)
def test_help_and_version_load_neither_textual_nor_asyncssh(arguments, expected):
    result = run(sys.executable, "-X", "importtime", "-m", "slurmtui", *arguments.split())
    loaded = set(re.findall(r"\| +(\w+)[\w.]*$", result.stderr, re.MULTILINE))
    assert expected in result.stdout
    assert loaded & {"click", "textual", "asyncssh"} == {"click"}


@pytest.mark.parametrize("command", ["jobs", "jobs --json", "info here:1", "metrics here:1 --csv"])
def test_a_reader_that_has_left_ends_a_command_quietly(offline_laptop, command):
    laptop = offline_laptop.configure(here={"scheduler": "process"})
    laptop.run("submit", laptop.file("train.sh", "#!/bin/sh\necho loss=0.5\necho loss=0.4\n"), "--follow")
    reading, writing = os.pipe()
    os.close(reading)
    # With it set, nothing would be left for Python to flush as it exits.
    with laptop.start(*command.split(), stdout=writing, env={"PYTHONUNBUFFERED": ""}) as process:
        os.close(writing)
        assert (process.stderr.read(), process.wait()) == (b"", 0)
