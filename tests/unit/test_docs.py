"""The reference pages say what the code does."""

import re
import shlex
from pathlib import Path

import click
import pytest

from scripts import reference
from slurmtui.cli import files
from slurmtui.cli.main import slurmtui
from slurmtui.config import job_file, load, pool_file
from slurmtui.model.explanation import Explanation
from slurmtui.model.files import FileEntry, FileKind
from slurmtui.model.job import Job, State
from slurmtui.model.job_report import as_json
from slurmtui.model.transfer import TRANSFER_VERSION
from slurmtui.model.usage import Suggestion
from slurmtui.schedulers.gcp.definition import SETTINGS_VERSION
from slurmtui.schedulers.gridengine import metadata
from slurmtui.schedulers.process.record import RECORD_VERSION
from slurmtui.services.attach import notebook
from slurmtui.services.nodes import NodesReport
from slurmtui.services.usage import UsageReport
from slurmtui.store import database, kubernetes_archive, preferences, ssh_files
from slurmtui.store.pools import POOL_STATE_VERSION

COMMANDS = {name: slurmtui.get_command(None, name) for name in slurmtui.list_commands(None)}
ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SEARCH_WORDS = (
    "job array, walltime, 2FA, two-factor, Duo, bastion, jump host, hyperparameter, "
    "squeue, sacct, seff, scancel, salloc, scp"
)


def manual(name):
    return (ROOT / "docs" / name).read_text()


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    for target in re.findall(r"\]\(([^):]+)\)", prose(page)):
        file, _, anchor = target.partition("#")
        yield (page.parent / file).resolve() if file else page, anchor


@pytest.mark.parametrize("name", reference.PAGES)
def test_a_generated_page_is_up_to_date(name):
    if manual(name) != reference.up_to_date(name):
        pytest.fail(f"docs/{name} does not match the code. Run `make docs`.", pytrace=False)


def test_a_new_option_reaches_the_page_and_needs_a_description(monkeypatch):
    option = click.Option(["--shiny"], help="Polish *all* of it.")
    monkeypatch.setattr(COMMANDS["jobs"], "params", [option])
    assert r"- `--shiny TEXT`: Polish \*all\* of it." in reference.up_to_date("commands.md")
    option.help = None
    with pytest.raises(reference.Undescribed, match="--shiny of jobs"):
        reference.up_to_date("commands.md")


def test_a_key_of_a_file_needs_a_description():
    with pytest.raises(reference.Undescribed, match=r"Job\.cluster"):
        list(reference.keys_of(Job))


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_has_a_summary_of_one_line_and_takes_a_cluster(name):
    command = COMMANDS[name]
    assert 0 < len(command.get_short_help_str(200)) <= 64
    takes_a_cluster = any("--cluster" in param.opts for param in command.params)
    assert takes_a_cluster == (name not in ("demo", "completion"))


def test_examples_use_commands_and_options_that_exist():
    text = "".join(page.read_text() for page in PAGES)
    blocks = "".join(re.findall(r"^```sh\n(.*?)^```", text, re.MULTILINE | re.DOTALL))
    lines = re.findall(r"^slurmtui (\w[^|>#&;\n]*)", blocks, re.MULTILINE)
    assert lines
    for line in lines:
        name, *args = shlex.split(line)
        COMMANDS[name].make_context(name, args)


JOB = Job(cluster="a", id="1", name="n", state=State.RUNNING)
JSON = {
    "jobs": lambda: as_json(JOB),
    "info": lambda: Explanation().as_json(),
    "usage": lambda: UsageReport(JOB, [], 0, Suggestion()).as_json(),
    "nodes": lambda: NodesReport("a").as_json(),
    "ls": lambda: files._as_json(FileEntry("n", FileKind.FILE, 0, 0)),
}


@pytest.mark.parametrize("command", JSON)
def test_every_json_field_is_listed(command):
    section = manual("storage.md").partition(f"**`{command} --json`**")[2]
    listed = re.findall(r"`(\w+)`", re.split(r"^(?:\*\*|#)", section, flags=re.MULTILINE)[0])
    assert set(JSON[command]()) - set(listed) == set()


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
        "Google Cloud settings": SETTINGS_VERSION,
        "Grid Engine notes": metadata.VERSION,
        "Keys and ssh entries for jobs": ssh_files.VERSION,
        "A notebook's port and token": notebook.VERSION,
    }
    assert {name: int(version) for name, version in rows if name in versions} == versions


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading_that_exist(page):
    assert [
        (file.name, anchor)
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ] == []


def test_the_readme_lists_every_page():
    assert set(PAGES[1:]) - {file for file, _ in links(PAGES[0])} == set()


def test_messages_and_comments_name_only_pages_that_exist():
    sources = [ROOT / "Makefile", ROOT / "config.toml.example"]
    for folder in ("slurmtui", "tests", "benchmarks", "scripts", "examples"):
        sources += (ROOT / folder).rglob("*.py")
    named = {(page, path) for path in sources for page in re.findall(r"docs/[\w-]+\.md", path.read_text())}
    assert named
    assert [(page, path) for page, path in named if not (ROOT / page).exists()] == []


def test_the_manual_has_the_words_that_people_search_for():
    text = " ".join(page.read_text() for page in PAGES)
    assert [word for word in SEARCH_WORDS.split(", ") if not re.search(rf"(?i)\b{word}\b", text)] == []
