"""Runs in random orders of events: no result is lost or left behind, and no success is claimed in error."""

import os
from pathlib import Path

import pytest

from slurmtui.model import completeness
from slurmtui.services.runs import clean_up, pull
from tests.support.run_model import FALSE_SUCCESS, LOST, NOT_PULLED, Fault, run_model

FIRST_SEED = int(os.environ.get("SLURMTUI_SEED", "1"))
# These have found faults before.
SEEDS = sorted({*range(FIRST_SEED, FIRST_SEED + 20), 336, 551, 823, 1059})


@pytest.mark.parametrize("seed", SEEDS)
def test_results_are_safe_and_success_is_true(seed, tmp_path):
    run_model(seed, tmp_path)


def no_records_for_missing_tasks(patch):
    patch.setattr(completeness, "missing_tasks", lambda *_, **__: [])


def no_proof_file_by_file(patch):
    def every_file(run, parts, listed, uploads, real):
        return {name: {clean_up.digest_of(Path(real, name))} for name in listed}

    patch.setattr(clean_up, "_safe_digests", every_file)


def no_pull_of_forgotten_tasks(patch):
    tasks = pull._tasks
    patch.setattr(pull, "_tasks", lambda *given: [each for each in tasks(*given) if each.state != "UNKNOWN"])


@pytest.mark.long
@pytest.mark.parametrize(
    ("take_out_a_fix", "rule"),
    [
        (no_records_for_missing_tasks, FALSE_SUCCESS),
        (no_proof_file_by_file, LOST),
        (no_pull_of_forgotten_tasks, NOT_PULLED),
    ],
)
def test_the_model_finds_a_fault_whose_fix_is_taken_out(take_out_a_fix, rule, tmp_path, monkeypatch):
    take_out_a_fix(monkeypatch)
    with pytest.raises(Fault, match=rule):
        for seed in range(1, 31):
            run_model(seed, tmp_path / str(seed))
