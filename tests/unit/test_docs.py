"""The reference pages say what the code does."""

import re
import subprocess
import sys
from pathlib import Path

import click
import pytest

from slurmtui.cli.main import slurmtui
from slurmtui.model.job import Job, State
from slurmtui.model.job_report import as_json
from slurmtui.model.keys import ACTIONS

ROOT = Path(__file__).parents[2]
COMMANDS = (ROOT / "docs/commands.md").read_text()


def test_every_action_is_listed_with_its_keys():
    rows = re.findall(
        r"^\| `(\w+)` \| `(.+?)` \| (.+) \|$", (ROOT / "docs/keys.md").read_text(), re.MULTILINE
    )
    assert rows == [(name, action.keys, action.help) for name, action in ACTIONS.items()]


@pytest.mark.parametrize("name", slurmtui.commands)
def test_every_command_is_listed_with_its_options(name):
    rows = " ".join(re.findall(rf"^\| `{name}\b.*", COMMANDS, re.MULTILINE))
    options = [param for param in slurmtui.commands[name].params if isinstance(param, click.Option)]
    assert rows
    assert [
        option.opts for option in options if option.name != "cluster" and option.opts[-1] not in rows
    ] == []


def test_every_json_field_is_listed():
    fields = as_json(Job(cluster="a", id="1", name="n", state=State.RUNNING))
    assert [field for field in fields if f"`{field}`" not in COMMANDS] == []


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#:]+)(?:#[^)]*)?\)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_help_loads_neither_textual_nor_asyncssh():
    argv = [sys.executable, "-X", "importtime", "-m", "slurmtui", "--help"]
    imports = subprocess.run(argv, capture_output=True, text=True, check=True).stderr
    assert "click" in imports
    assert not re.search(r"\| +(textual|asyncssh)$", imports, re.MULTILINE)
