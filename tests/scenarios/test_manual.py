"""The examples of the walk-through and the guides run as they are written.

A page's fenced blocks are taken in order, in a fresh folder, as a user who is new to the clusters `alpha` and
`beta`:

- A block whose first line, or the line after `#!`, is a comment with only a file name is written to that
  file. The config, `~/.config/slurmtui/config.toml`, keeps the sandbox's clusters in place of the example's.
- The other `sh` blocks run in one bash with `set -e`, so variables carry over.
- A block after the line `<!-- not run: REASON -->` is left out. If it is a config, it must still load.
"""

import contextlib
import os
import re
import shlex
import signal
import subprocess
import tomllib
from pathlib import Path
from typing import NamedTuple

import pytest
import tomli_w

from slurmtui.config.schema import Config
from slurmtui.services.workspace import load_config
from tests.support.laptop import PROGRAM

ROOT = Path(__file__).parents[2]
GUIDES = "getting-started connecting jobs troubleshooting logs submitting files shells notifications"
PAGES = [ROOT / f"docs/{name}.md" for name in GUIDES.split()]
CONFIG = "~/.config/slurmtui/config.toml"
SECONDS_TO_RUN = 280

BLOCK = re.compile(r"^(<!-- not run: [^\n]+ -->\n+)?```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
FILE_NAME = re.compile(r"(?:#![^\n]*\n)?# ([\w~/.-]*[./][\w-]+)\n")


class Block(NamedTuple):
    is_run: bool
    language: str
    text: str


def blocks(page):
    return [Block(not reason, language, text) for reason, language, text in BLOCK.findall(page.read_text())]


def as_shell(block, clusters):
    """Returns the commands that do what a reader would do with the block."""
    if not (named := FILE_NAME.match(block.text)):
        return block.text if block.language == "sh" else ""
    path, text = named[1], block.text
    if path == CONFIG:
        text = tomli_w.dumps(tomllib.loads(text) | {"clusters": clusters})
    executable = f"chmod +x {path}\n" if text.startswith("#!") else ""
    return f'mkdir -p "$(dirname {path})"\nprintf %s {shlex.quote(text)} >{path}\n{executable}'


def follow(page, sandbox, tmp_path, hosts, variables=None):
    """Runs the page's examples, and returns all that they printed."""
    user = sandbox.add_user()
    clusters = {
        name: {"host": host, "user": user.name, "ssh_config": str(sandbox.ssh_config)}
        for name, host in hosts.items()
    }
    steps = [Block(True, "toml", f"# {CONFIG}\n"), *blocks(page)]
    script = "".join(as_shell(block, clusters) for block in steps if block.is_run)
    # Any other name would be looked up as a host.
    assert set(re.findall(r"slurmtui .*?(?:-c|--cluster) (\S+)", script)) <= set(hosts)

    folder, programs, transcript = tmp_path / "project", tmp_path / "bin", tmp_path / "transcript"
    folder.mkdir()
    programs.mkdir()
    (programs / "slurmtui").write_text(f'#!/bin/sh\nexec {shlex.join(PROGRAM)} "$@"\n')
    (programs / "slurmtui").chmod(0o755)
    (tmp_path / "page.sh").write_text(script)
    environment = os.environ | {"PATH": f"{programs}:{os.environ['PATH']}"} | (variables or {})
    with transcript.open("w") as output:
        shell = subprocess.Popen(
            ["bash", "-ev", tmp_path / "page.sh"],
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    with contextlib.suppress(subprocess.TimeoutExpired):
        shell.wait(SECONDS_TO_RUN)
    # An example may leave a command running with `&`.
    with contextlib.suppress(ProcessLookupError):
        os.killpg(shell.pid, signal.SIGKILL)
    printed = transcript.read_text()
    print(printed)
    assert shell.wait() == 0, printed[-2000:]
    assert list(Path.home().rglob("crash-*")) == []
    return printed


@pytest.mark.long
@pytest.mark.timeout(SECONDS_TO_RUN + 60)
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_examples_of_a_page_run(page, sandbox, tmp_path):
    assert "slurmtui " in follow(page, sandbox, tmp_path, {"alpha": "alpha", "beta": "beta"})


@pytest.mark.long
@pytest.mark.timeout(SECONDS_TO_RUN + 60)
@pytest.mark.parametrize(
    ("page", "logins", "result"),
    [("README.md", 1, "Hello from "), ("docs/getting-started.md", 6, "trained on ")],
)
def test_a_newcomer_gets_a_result_through_a_jump_host_with_a_code(page, logins, result, sandbox, tmp_path):
    codes, askpass = tmp_path / "codes", tmp_path / "askpass"
    codes.write_text("".join(f"{sandbox.next_code()}\n" for _ in range(logins)))
    askpass.write_text(f"#!/bin/sh\nhead -n 1 {codes} && sed -i 1d {codes}\n")
    askpass.chmod(0o755)
    printed = follow(ROOT / page, sandbox, tmp_path, {"alpha": "behind"}, {"SSH_ASKPASS": str(askpass)})
    # Each page ends by printing the file that the job wrote.
    assert printed.splitlines()[-1].startswith(result)
    assert codes.read_text() == ""


def test_every_example_of_a_config_loads(tmp_path):
    examples = [block.text for page in PAGES for block in blocks(page) if block.language == "toml"]
    configs = [text for text in examples if set(tomllib.loads(text)) <= set(Config.__struct_fields__)]
    for text in configs:
        (tmp_path / "config.toml").write_text(text)
        assert set(load_config(tmp_path / "config.toml").clusters) == set(
            tomllib.loads(text).get("clusters", ())
        )
