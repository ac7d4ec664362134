"""Seeds are merged, configurations ranked, and the result drawn and saved."""

import csv
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from slurmtui.errors import ActionFailed, SlurmtuiError
from slurmtui.model.job import Job, State
from slurmtui.services.metrics.compare import (
    AlreadyThere,
    Member,
    csv_lines,
    group_runs,
    higher_is_better,
    merged,
    merged_rows,
    overview,
    overview_json,
    rank,
    ranking,
    ranking_json,
    ranking_rows,
    save_table,
)
from slurmtui.services.metrics.links import open_link
from slurmtui.services.metrics.ranking import without_earlier_attempts
from slurmtui.services.metrics.series import Metrics
from slurmtui.tui.plot.chart import FAINT, Scene, lay_out


def run(values, name="sweep", metric="loss", **parameters):
    metrics = Metrics()
    for step, value in values.items() if isinstance(values, dict) else enumerate(values, 1):
        metrics.add({"step": step, metric: value})
    pairs = tuple((key, str(value)) for key, value in parameters.items())
    job = Job(cluster="a", id=f"1_{id(metrics)}", name=name, state=State.COMPLETED, parameters=pairs or None)
    return Member(job, metrics.series)


def picture(members, size=(80, 12), metric="loss", **options):
    options = {"log": False, "ranked": False, "highest_first": False, "covers_all": True} | options
    return lay_out(Scene(group_runs(members), [metric], [], [], **options), *size).lines


def as_text(lines):
    return ["".join(text for text, _ in line) for line in lines]


def test_only_seeds_of_one_configuration_and_one_sweep_are_merged():
    members = [run([1], name, lr=lr, data_seed=seed) for name in "ab" for lr in (1, 2) for seed in (0, 1)]
    groups = [(group.label, len(group.members)) for group in group_runs(members)]
    assert groups == [("lr=1 a", 2), ("lr=2 a", 2), ("lr=1 b", 2), ("lr=2 b", 2)]
    assert [group.label for group in group_runs(members[:4], ["lr"])] == ["data_seed=0", "data_seed=1"]


def test_a_run_counts_only_where_it_has_a_number():
    members = [run({0: 1, 2: 3}), run({0: 3, 1: 4, 2: math.nan, 3: 7})]
    points = merged([each.series["loss"] for each in members], "step")
    root = pytest.approx(math.sqrt(2))
    assert [(x, each.mean, each.spread, each.runs) for x, each in points] == [
        (0, 2, root, 2),
        (1, 3, root, 2),
        (2, 3, None, 1),
        (3, 7, None, 1),
    ]


def test_a_configuration_that_diverged_ranks_after_those_that_did_not():
    finals = {"lucky": (0.1, math.nan), "dead": (math.inf,), "poor": (5, 7), "good": (1, 3)}
    members = [run([9, last], lr=lr, seed=0) for lr, lasts in finals.items() for last in lasts]
    groups = group_runs([run([], lr="silent"), *members])
    assert [row[:5] + row[6:] for row in ranking(rank(groups, "loss", highest_first=False))[1:]] == [
        ["1", "lr=good", "2 ± 1.4", "2 ± 1.4", "2", ""],
        ["2", "lr=poor", "6 ± 1.4", "6 ± 1.4", "2", ""],
        ["3", "lr=lucky", "0.1", "4.55 ± 6.3", "2", "1 NaN or inf"],
        ["-", "lr=silent", "-", "-", "0", "1 did not report loss"],
        ["-", "lr=dead", "inf", "9", "1", "1 NaN or inf"],
    ]
    assert rank(groups, "loss", highest_first=True)[0].group.label == "lr=poor"
    assert [higher_is_better(name) for name in ("val_acc", "top5", "reward_loss", "ppl")] == [1, 1, 0, 0]


def test_by_the_best_value_a_run_that_diverged_later_can_win_and_names_its_best_task():
    members = [run([9, 5], lr="a", seed=0), run([1, math.nan], lr="a", seed=1), run([9, 4], lr="b", seed=0)]
    ranked = ranking_json(rank(group_runs(members), "loss", highest_first=False, by_best=True))
    assert [(row["parameters"], row["value"], row["best_task"]) for row in ranked] == [
        ({"lr": "a"}, 3, members[1].job.ref),
        ({"lr": "b"}, 4, members[2].job.ref),
    ]
    assert overview_json(group_runs(members[1:2]), ["loss"])[0]["last"] is None


def test_of_marked_attempts_at_one_task_only_the_latest_is_drawn():
    def job(job_id, run, submit):
        return Job(cluster="a", id=job_id, name="x", state=State.FAILED, run=run, submit=submit)

    jobs = [job("9_[0-3]", "r", 1), job("10_1", "r", 1), job("12_3", "r", 2), job("11_1", "other", 2)]
    jobs += [job("20", "single", 3), job("21", "single", 4), job("22", None, 5)]
    kept = {each.id for each in without_earlier_attempts(jobs)}
    assert kept == {"9_[0,2]", "10_1", "12_3", "11_1", "21", "22"}


def test_no_cell_of_the_csv_is_a_formula_or_an_escape():
    member = run([-1.5], metric="@SUM(A1)", a="=1+1", b="-0.5", c="\t+x", d="x;=1", e="\x1b[2J", f=" -x")
    _, row = csv.reader(csv_lines(merged_rows(group_runs([member]), ["@SUM(A1)"])))
    assert row[1:8] == ["'=1+1", "-0.5", "\\t+x", "x;'=1", "\\x1b[2J", "' -x", "'@SUM(A1)"]
    assert row[10] == "-1.5"


def test_a_mean_of_only_some_seeds_says_so():
    groups = group_runs([run([1], seed="0"), run([3], seed="1"), run([5], metric="acc", seed="2")])
    assert overview(groups, ["loss"])[1][2] == "2 ± 1.4 (2 of 3)"


def test_no_parameter_takes_the_name_of_another_column():
    groups = group_runs([run([1], x="a", param_x="b", rank="c", mean="d")])
    for rows in (
        merged_rows(groups, ["loss"]),
        ranking_rows(rank(groups, "loss", highest_first=False), "loss"),
    ):
        heading, row = rows
        cells = dict(zip(heading, row, strict=True))
        assert len(cells) == len(heading)
        assert (cells["param_x"], cells["param_mean"], cells["mean"]) == ("b", "d", 1)


def test_a_file_is_replaced_only_when_asked_and_only_by_a_whole_one(tmp_path):
    def failing():
        yield ["half"]
        raise OSError(28, "No space left on device")

    path = save_table([["mine"]], str(tmp_path / "new/a.csv"), overwrite=False)
    with pytest.raises(AlreadyThere):
        save_table([["other"]], str(path), overwrite=False)
    with pytest.raises(ActionFailed, match="No space"):
        save_table(failing(), str(path), overwrite=True)
    for bad in ("", str(tmp_path), f"{path}/below.csv", "x" * 300):
        with pytest.raises(SlurmtuiError):
            save_table([["other"]], bad, overwrite=True)
    assert [(each, each.read_text()) for each in path.parent.iterdir()] == [(path, "mine\n")]


@pytest.mark.parametrize("link", ["file:///etc/passwd", "--help", "ssh://host", "https://a.example/\n-x"])
async def test_only_web_links_are_opened(link, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ActionFailed, match="Only http and https"):
        await open_link(link)


@given(
    st.lists(st.lists(st.floats(), min_size=1, max_size=8), min_size=1, max_size=4),
    st.tuples(st.integers(21, 100), st.integers(0, 20)),
    st.booleans(),
    st.booleans(),
)
def test_any_numbers_at_any_size_are_drawn_within_the_width(runs, size, log, ranked):
    members = [run(values, metric="損\x1b[2J", lr=f"[b]\x07{index % 2}") for index, values in enumerate(runs)]
    lines = as_text(picture(members, size, "損\x1b[2J", log=log, ranked=ranked))
    assert {cell_len(line) for line in lines} == {size[0]}
    assert all(line.isprintable() for line in lines) and "損" in lines[0]


def test_a_log_scale_makes_a_decay_straight_and_says_what_it_leaves_out():
    def row_at_the_middle(**options):
        lines = as_text(picture([run([0.8**step for step in range(60)] + [0])], (80, 23), **options))
        return lines[0], next(index for index, line in enumerate(lines) if "⠀" < line[44] <= "⣿")

    assert row_at_the_middle()[1] == 20
    title, row = row_at_the_middle(log=True)
    assert row in (10, 11, 12) and "log scale" in title and "≤ 0 left out" in title


def test_seeds_are_drawn_as_a_mean_between_two_faint_edges():
    lines = picture([run([value] * 40, lr=1, seed=value) for value in (1, 3)], (80, 14))
    inks = [{ink for text, ink in line if "⠀" < text[:1] <= "⣿"} for line in lines]
    assert [each for each in inks if each] == [{FAINT}, {0}, {FAINT}]
    assert "lr=1 2 ± 1.4" in " ".join(as_text(lines)[1].split())
