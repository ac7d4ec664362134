"""A requeued job's attempts and its curve, and what `max_restarts` refuses."""

import random
from pathlib import Path

import pytest

from slurmtui.config.job_file import parse_job
from slurmtui.errors import UsageError
from slurmtui.model.job import Job, State
from slurmtui.schedulers.registry import SCHEDULERS
from slurmtui.services.jobs.requeues import attempts_before
from slurmtui.services.metrics.parse_file import LogParser
from slurmtui.services.metrics.series import Metrics, shared_axis
from tests.support.laptop import Laptop

RESTART = "slurmtui: restart 1 of 5"
REQUEUE = "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-01T00:00:00 DUE TO JOB REQUEUE ***"


def attempt(submit, state=State.PENDING, native="REQUEUED", **fields):
    times = {"submit": submit, "start": submit + 1, "end": submit + 50, "name": "train"} | fields
    return Job(cluster="a", id="7", state=state, native_state=native, **times)


def test_earlier_attempts_leave_out_an_older_job_with_the_id_and_a_change_of_size():
    now = attempt(1_000_300, State.RUNNING, "RUNNING")
    stranger = attempt(5, State.COMPLETED, "COMPLETED")
    own = [attempt(1_000_000), attempt(1_000_100, State.FAILED, "NODE_FAIL")]
    found = attempts_before(now, [now, *own, attempt(1_000_200, State.RUNNING, "RESIZING"), stranger])
    assert [(job.submit, job.has_ended) for job in found] == [(1_000_000, True), (1_000_100, True)]
    assert attempts_before(attempt(1_000_300, restarts=1), own) == own[1:]


def loss_in(lines, *, was_requeued=False, room=1024):
    parser = LogParser(Metrics(room_for_one=room))
    parser.metrics.was_requeued = was_requeued
    parser.feed("\n".join([*lines, ""]).encode())
    return parser.metrics.series["loss"]


def steps(first, last, loss):
    return [f"step {step} loss {loss}" for step in range(first, last + 1)]


@pytest.mark.parametrize(("between", "was_requeued"), [([RESTART], False), ([REQUEUE], False), ([], True)])
def test_repeated_steps_count_once(between, was_requeued):
    lines = [*steps(1, 2, 3.5), *steps(3, 5, 0.5), *between, "Resuming from step 2", *steps(3, 4, 2.5)]
    loss = loss_in(lines, was_requeued=was_requeued)
    assert shared_axis([loss]) == "step"
    assert loss.curve("step") == [(1, 3.5), (2, 3.5), (3, 2.5), (4, 2.5)]
    assert (loss.count, loss.lowest) == (4, 2.5)


def test_going_back_to_the_start_replaces_a_curve_only_where_the_log_shows_a_restart():
    assert loss_in([*steps(1, 5, 1.5), RESTART, *steps(1, 3, 2.5)]).count == 3
    assert loss_in([*steps(1, 5, 1.5), *steps(1, 3, 2.5)], was_requeued=True).count == 8
    assert loss_in([*steps(1, 5, 1.5), *steps(3, 5, 2.5)]).count == 8


def test_steps_that_count_within_each_epoch_go_on_across_a_restart():
    def epochs(first, last, loss):
        return [f"epoch {epoch} {line}" for epoch in range(first, last + 1) for line in steps(1, 3, loss)]

    loss = loss_in([*epochs(1, 3, 2.5), RESTART, *epochs(3, 4, 1.5)], was_requeued=True)
    assert shared_axis([loss]) == "epoch"
    assert [value for _, value in loss.curve("epoch")] == [2.5] * 6 + [1.5] * 6


@pytest.mark.parametrize("seed", range(20))
def test_a_thinned_curve_keeps_only_points_that_were_not_repeated(seed):
    chance, lines, true, step = random.Random(seed), [], {}, 1
    for _ in range(4):
        true = {before: value for before, value in true.items() if before < step}
        for step in range(step, step + chance.randint(5, 300)):  # noqa: B020
            true[step] = chance.randint(1000, 9999) + 0.5
            lines.append(f"step {step} loss {true[step]}")
        lines.append(RESTART)
        step = chance.randint(1, step - 1)
    loss = loss_in(lines, room=16)
    curve = loss.curve("step", extremes=True)
    assert shared_axis([loss]) == "step"
    assert curve == sorted(curve) and set(curve) <= set(true.items()) and curve[-1][0] == max(true)
    assert loss.lowest == min(value for _, value in curve)


@pytest.mark.parametrize(
    ("table", "error"),
    [
        ({"script": "a.sh", "resources": {"max_restarts": 1}}, "max_restarts: needs a command"),
        ({"command": "a", "resources": {"restart_warning": "1m"}}, "restart_warning: needs max_restarts"),
        ({"command": "a", "resources": {"max_restarts": -1}}, "max_restarts"),
        ({"command": "a", "resources": {"max_restarts": 1, "restart_warning": "soon"}}, "restart_warning"),
    ],
)
def test_a_job_file_that_cannot_restart_is_refused(table, error):
    with pytest.raises(UsageError, match=error):
        parse_job(Path("job.toml"), table, SCHEDULERS)


@pytest.mark.parametrize("scheduler", ["process", "gridengine", "kubernetes"])
def test_other_schedulers_refuse_max_restarts(tmp_path, scheduler):
    laptop = Laptop(tmp_path).configure(box={"scheduler": scheduler})
    job = laptop.file("job.toml", 'command = "true"\n[resources]\nmax_restarts = 1')
    assert "max_restarts needs Slurm" in laptop.run("submit", job, code=2).stderr
