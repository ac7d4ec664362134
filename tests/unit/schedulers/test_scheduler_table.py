"""The table in docs/schedulers.md says what each scheduler's class can do."""

import re
from pathlib import Path

import pytest

from slurmtui.model.change import Verb
from slurmtui.schedulers.capabilities import (
    Allocates,
    CancelsPending,
    Containers,
    Estimates,
    Explains,
    HasEvents,
    Measures,
    Nodes,
    RelaysLogs,
    Replaces,
    SupportsExec,
)
from slurmtui.schedulers.registry import SCHEDULERS
from tests.support import gridengine_site, kubernetes_site
from tests.support.dialects import SBATCH, Lack

PAGE = (Path(__file__).parents[3] / "docs/schedulers.md").read_text()
DIALECTS = {"gridengine": gridengine_site.DIALECT, "kubernetes": kubernetes_site.DIALECT}


def column(heading, name):
    section = PAGE.partition(f"## {heading}\n")[2].partition("\n## ")[0]
    head, *rows = (
        [cell.strip() for cell in row.split("|")] for row in re.findall(r"(?m)^\|( .*)\|$", section)
    )
    return {row[0]: row[head.index(f"`{name}`")] for row in rows}


def test_the_import_contract_covers_every_scheduler():
    contracts = (
        (Path(__file__).parents[3] / "pyproject.toml").read_text().partition("No scheduler imports")[2]
    )
    assert all(f'"slurmtui.schedulers.{name}"' in contracts for name in SCHEDULERS)


@pytest.mark.parametrize("name", SCHEDULERS)
async def test_the_table_is_true(name, offline_laptop):
    async with offline_laptop.configure(site={"scheduler": name}).workspace() as workspace:
        scheduler = workspace.cluster("site").scheduler
    verbs = scheduler.verbs
    assert {row: cell.startswith("yes") for row, cell in column("What each supports", name).items()} == {
        "Cancel": Verb.CANCEL in verbs,
        "Hold and release": {Verb.HOLD, Verb.RELEASE} <= verbs,
        "Requeue": Verb.REQUEUE in verbs,
        "Signal": Verb.SIGNAL in verbs,
        "Change the time limit": Verb.SET_TIME_LIMIT in verbs,
        "Mend a dependency": Verb.DROP_DEPENDENCY in verbs,
        # The contract tests hold each dialect to this.
        "Change one task of an array": Lack.TASK_CHANGES not in DIALECTS.get(name, SBATCH).lacks,
        "Logs are files, with stderr apart": not isinstance(scheduler, RelaysLogs),
        "Ask the scheduler why a job waits": isinstance(scheduler, Explains),
        "Events": isinstance(scheduler, HasEvents),
        "Estimate the start": isinstance(scheduler, Estimates),
        "CPU and memory in use": isinstance(scheduler, Measures),
        "List nodes": isinstance(scheduler, Nodes),
        "Shell and port forward": isinstance(scheduler, SupportsExec),
        "Interactive job": isinstance(scheduler, Allocates),
        "Manifests, secrets and volumes": isinstance(scheduler, Containers),
        "Replace a job of the same name": isinstance(scheduler, Replaces),
        "A pool cancels a worker that waits": isinstance(scheduler, CancelsPending),
    }
    assert column("Other differences", name)["A sweep's first task"] == f"`ID_{scheduler.first_index}`"
