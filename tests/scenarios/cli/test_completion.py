"""Tab in real shells."""

import os
import sys
from pathlib import Path

import pytest

from tests.support.terminal import Terminal

pytestmark = pytest.mark.long

SHELLS = {
    "bash": (("bash", "--norc"), 'eval "$(slurmtui completion bash)"'),
    "zsh": (("zsh", "-f"), 'autoload -U compinit; compinit -u -D; eval "$(slurmtui completion zsh)"'),
    "fish": (("fish", "--no-config"), "set fish_autosuggestion_enabled 0; slurmtui completion fish | source"),
}


@pytest.mark.parametrize("shell", SHELLS)
def test_commands_clusters_jobs_and_files_are_completed(sandbox, laptop, monkeypatch, shell):
    laptop.configure(here={"scheduler": "process"}, elsewhere={"host": "mfa"})
    script = laptop.file("experiment.sh", "#!/bin/sh\ntrue\n")
    laptop.run("submit", "-c", "here", script, "--follow", "--", "--job-name=$(touch x)\nplain")
    logins = sandbox.servers["mfa"].log.read_text()
    monkeypatch.setenv("SLURMTUI_CONFIG", str(laptop.config))
    argv, setup = SHELLS[shell]
    path = f"PATH={Path(sys.executable).parent}:{os.environ['PATH']}"
    with Terminal(["env", path, *argv], size=(120, 30), cwd=laptop.folder) as terminal:
        terminal.type(f"{setup}; echo ready-$HOME\r")
        terminal.see("ready-/")
        for typed, completed in {
            "doc": "doctor",
            "jobs -c els": "jobs -c elsewhere",
            "info h": "info here:1",
            "logs here:": "logs here:1",
            "cancel here:1 here:": "cancel here:1 here:1",
            "submit exp": "submit experiment.sh",
            "status exp\tX": "status expX",
        }.items():
            terminal.type(f"slurmtui {typed}\t")
            terminal.see(f"slurmtui {completed}")
            terminal.press("C-u")
    assert not (laptop.folder / "x").exists()
    assert sandbox.servers["mfa"].log.read_text() == logins


def test_a_broken_config_completes_nothing_and_says_nothing(laptop):
    laptop.config.write_text("[[")
    asked = {"_SLURMTUI_COMPLETE": "bash_complete", "TYPED": f"slurmtui --config {laptop.config} info "}
    result = laptop.run(env=asked)
    assert (result.stdout.strip(), result.stderr) == ("", "")
