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
    Replaces,
    Requeues,
    SupportsExec,
)
from slurmtui.schedulers.registry import SCHEDULERS
from tests.support import gcp_site, gridengine_site, kubernetes_site
from tests.support.dialects import SBATCH, Lack

PAGE = (Path(__file__).parents[3] / "docs/schedulers.md").read_text()
DIALECTS = {
    "gcp": gcp_site.DIALECT,
    "gridengine": gridengine_site.DIALECT,
    "kubernetes": kubernetes_site.DIALECT,
}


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

    def has(*capabilities):
        return {isinstance(scheduler, capability) for capability in capabilities}

    def can(*wanted):
        return {verb in verbs for verb in wanted}

    # Sets, so that a row which names several features must be true of each.
    assert {row: {cell.startswith("yes")} for row, cell in column("What each supports", name).items()} == {
        "Cancel": can(Verb.CANCEL),
        "Hold and release": can(Verb.HOLD, Verb.RELEASE),
        "`rm` of a finished job": can(Verb.REMOVE),
        "Requeue, signal, change walltime or dependencies": can(
            Verb.REQUEUE, Verb.SIGNAL, Verb.SET_TIME_LIMIT, Verb.DROP_DEPENDENCY
        ),
        "`max_restarts`": has(Requeues),
        # The contract tests hold each dialect to this.
        "Change one task of an array": {Lack.TASK_CHANGES not in DIALECTS.get(name, SBATCH).lacks},
        "Separate stderr": {Lack.LOG_FILES not in DIALECTS.get(name, SBATCH).lacks},
        "Ask the scheduler why a job waits": has(Explains),
        "Start estimates, interactive jobs": has(Estimates, Allocates),
        "`nodes`": has(Nodes),
        "CPU and memory in use": has(Measures),
        "Shell and port forward": has(SupportsExec),
        "`proxy`, `code`, `notebook`": {has(SupportsExec) == {True} and has(Containers) == {False}},
        "Events in Info": has(HasEvents),
        "Manifests, volumes, `--replace`": has(Replaces),
        "Pools cancel waiting workers": has(CancelsPending),
    }
    assert scheduler.first_index == (1 if name == "gridengine" else 0)
