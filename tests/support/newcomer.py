"""A laptop on which the program has never run."""

import shutil
from pathlib import Path

import pytest

SLURM_PROGRAMS = {"sacct", "sbatch", "scancel", "squeue"}


@pytest.fixture(scope="session")
def without_slurm(sandbox):
    """A folder for PATH, with every program but Slurm's."""
    folder = sandbox.folder("bin")
    for program in Path("/usr/bin").iterdir():
        if program.name not in SLURM_PROGRAMS:
            (folder / program.name).symlink_to(program)
    return folder


@pytest.fixture
def newcomer(sandbox, laptop, without_slurm, monkeypatch):
    """No config and no sbatch, but the sandbox's hosts in ~/.ssh/config."""
    ssh_config = Path.home() / ".ssh" / "config"
    ssh_config.parent.mkdir()
    ssh_config.write_text(
        f"Include {sandbox.ssh_config}\nHost * !badkey\n  HostName 127.0.0.1\n  IdentitiesOnly yes\n"
        f"  IdentityFile {sandbox.key}\n  UserKnownHostsFile {sandbox.known_hosts}\n"
    )
    # ssh reads ~/.ssh/config from the password database, so only a wrapper can point it elsewhere.
    laptop.file("ssh", f'#!/bin/sh\nexec {shutil.which("ssh")} -F {ssh_config} "$@"\n').chmod(0o755)
    monkeypatch.setenv("PATH", f"{laptop.folder}:{without_slurm}")
    laptop.config.unlink()
    return laptop
