"""The reference pages say what the code does."""

import re
import shlex
from pathlib import Path

import click
import pytest

from slurmtui.cli.main import slurmtui
from slurmtui.config import job_file, job_sweep, load, pool_file, schema
from slurmtui.config.keys import ACTIONS
from slurmtui.model.job import Job, State
from slurmtui.model.job_report import as_json
from slurmtui.model.transfer import TRANSFER_VERSION
from slurmtui.schedulers.gridengine import metadata
from slurmtui.schedulers.process.record import RECORD_VERSION
from slurmtui.schedulers.registry import SCHEDULERS
from slurmtui.store import database, kubernetes_archive, preferences
from slurmtui.store.pools import POOL_STATE_VERSION

COMMANDS = {name: slurmtui.get_command(None, name) for name in slurmtui.list_commands(None)}
ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def manual(name):
    return (ROOT / "docs" / name).read_text()


def options_of(command):
    return [param for param in command.params if isinstance(param, click.Option)]


def usages():
    """The first column of the table of commands."""
    table = manual("commands.md").partition("| Command | Does |")[2].partition("\n\n")[0]
    cells = re.findall(r"^\| (`.+?) \| ", table, re.MULTILINE)
    return [usage for cell in cells for usage in re.findall(r"`(.+?)`", cell)]


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    for target in re.findall(r"\]\(([^):]+)\)", prose(page)):
        file, _, anchor = target.partition("#")
        yield (page.parent / file).resolve() if file else page, anchor


def test_every_action_is_listed_with_its_keys():
    rows = re.findall(r"^\| `(\w+)` \| `(.+?)` \| (.+) \|$", manual("keys.md"), re.MULTILINE)
    assert rows == [(name, action.keys, action.help) for name, action in ACTIONS.items()]


def test_the_commands_that_are_listed_are_those_that_exist():
    assert {usage.split()[0] for usage in usages()} == {"slurmtui", *COMMANDS}


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_is_listed_with_its_options_and_no_others(name):
    written = " ".join(usage for usage in usages() if usage.split()[0] == name)
    options = {option.opts[-1] for option in options_of(COMMANDS[name])}
    assert set(re.findall(r"--\w[\w-]*", written)) == options - {"--cluster"}
    assert ("--cluster" in options) == (name not in ("demo", "completion"))


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_has_a_summary_of_one_line_and_explains_each_option(name):
    command = COMMANDS[name]
    assert 0 < len(command.get_short_help_str(200)) <= 64
    assert [option.name for option in options_of(command) if not option.help] == []


@each_page
def test_examples_use_commands_and_options_that_exist(page):
    blocks = "".join(re.findall(r"^```sh\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL))
    for line in re.findall(r"^slurmtui (\w[^|>#\n]*)", blocks, re.MULTILINE):
        name, *args = shlex.split(line)
        COMMANDS[name].make_context(name, args)


@pytest.mark.parametrize(
    ("page", "tables"),
    [
        (
            "notifications.md",
            [schema.NotificationsConfig, schema.TerminalConfig, schema.WebhookConfig, schema.CommandConfig],
        ),
        (
            "job-files.md",
            [
                job_file._JobFile,
                job_file._Resources,
                job_file._Environment,
                job_file._Code,
                job_file._Results,
                job_sweep.WrittenSweep,
                job_sweep._Source,
            ],
        ),
    ],
)
def test_every_key_of_a_file_is_named(page, tables):
    """`test_config.py` and `test_pool_file.py` do the same for the config and the pool file."""
    named = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", prose(ROOT / "docs" / page)))))
    assert {key for table in tables for key in table.__struct_fields__} - named == set()


def test_every_key_that_a_scheduler_adds_to_a_job_file_is_named():
    keys = [key.partition(".")[2] for declared in SCHEDULERS.values() for key in declared.job_keys]
    assert keys
    assert [key for key in keys if f"`{key}`" not in manual("job-files.md")] == []


def test_every_json_field_is_listed():
    fields = as_json(Job(cluster="a", id="1", name="n", state=State.RUNNING))
    section = manual("commands.md").partition("## JSON")[2]
    listed = " ".join(re.findall(r"^\| (`.+?) \|", section, re.MULTILINE))
    assert set(re.findall(r"\w+", listed)) == set(fields)


def test_the_stored_formats_have_their_versions():
    rows = re.findall(r"^\| \[?([^]|]+?)(?:\]\S+)? \|.* \| (\d+) \|$", manual("storage.md"), re.MULTILINE)
    versions = {
        "Config": load.CONFIG_VERSION,
        "Job file": job_file.JOB_FILE_VERSION,
        "Pool file": pool_file.POOL_FILE_VERSION,
        "Remembered jobs": database.HISTORY.version,
        "Runs": database.RUNS.version,
        "The grid's look": preferences.PREFERENCES_VERSION,
        "Unfinished transfers": TRANSFER_VERSION,
        "A pool's memory": POOL_STATE_VERSION,
        "Kubernetes logs": kubernetes_archive.VERSION,
        "Plain processes": RECORD_VERSION,
        "Grid Engine notes": metadata.VERSION,
    }
    assert {name: int(version) for name, version in rows if name in versions} == versions


@each_page
def test_links_lead_to_a_file_and_a_heading_that_exist(page):
    assert [
        (file.name, anchor)
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ] == []


def test_every_page_can_be_reached_from_the_readme():
    reached = [PAGES[0]]
    for page in reached:
        reached += {file for file, _ in links(page) if file in PAGES} - set(reached)
    assert set(reached) == set(PAGES)
