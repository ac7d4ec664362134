"""Numbers and links are found as programs write them, wherever the bytes are split."""

import math
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurmtui.services.metrics.links import host_of, links_in, runs_first
from slurmtui.services.metrics.parse_file import LONGEST_LINE, parser_for
from slurmtui.services.metrics.parse_line import numbers_in
from slurmtui.services.metrics.series import MOST_NAMES, Metrics, names_in_order, shared_axis

LINES = {
    "loss=0.41": {"loss": 0.41},
    "loss: 0.41, acc: 87% lr = 1e-3.": {"loss": 0.41, "acc": 87, "lr": 0.001},
    "loss:0.41 time=12ms": {"loss": 0.41, "time": 12},
    "epoch 11  loss 0.412  acc 0.871": {"epoch": 11, "loss": 0.412, "acc": 0.871},
    "step 0: train loss 4.2, val loss 4.3": {"step": 0, "train_loss": 4.2, "val_loss": 4.3},
    "Epoch [3/10], Step [100/600], Loss: 0.25": {"Epoch": 3, "Step": 100, "Loss": 0.25},
    "step=12,000 train/loss=-inf": {"step": 12000, "train/loss": -math.inf},
    "\x1b[1;32mloss\x1b[0m=\x1b[36m0.5\x1b[0m\x1b[K": {"loss": 0.5},
    "Epoch 3:  64%|██▏ | 320/500 [01:02<00:35, 5.1it/s, loss=0.3]": {"Epoch": 3, "loss": 0.3},
    "train:  64%|██▏ | 320/500 [01:02<00:35, 5.1it/s]": {},
    "loss: tensor(0.25, device='cuda:0')": {"loss": 0.25},
    '{"step": 2, "val": {"loss": 1, "note": "a \\" } x=1"}, "ok": true, "f1": 2}': {
        "step": 2,
        "val/loss": 1,
        "f1": 2,
    },
    "step 5 {'loss': '0.5', 'norm': np.float64(2.0), 'shape': [1, 2]}": {"step": 5, "loss": 0.5, "norm": 2},
    '{"message": "loss=0.5"}': {"loss": 0.5},
    "2026-03-01T12:30:45 train.py:42 host:8080 at: 12:30 version=1.2.3 mem=12GB date: 2026-03-01": {},
    "python x.py --lr=0.1 https://x.org/?a=1&b=2 mode=info kind: nano epoch=3-step=9.ckpt": {},
}
SHEETS = {
    "plain": b"epoch,loss\n1,0.5\n2,0.25\n",
    "from Excel": b"\xef\xbb\xbfepoch;loss\r\n1;0,5\r\n2;0,25\r\n;\r\n",
    "with its separator named": b'sep=;\r\n"epoch";"loss";"a, b, c"\r\n1;"0,5";x\r\n2;0.25;y',
    "tabs, from an old Mac": b"epoch\tloss\r1\t0.5\r2\t0.25\r",
    "from pandas, with gaps": b"# run 7\n,epoch, loss\n0,1, 0.5\n1,1,\n\n2,2, 0.25\n",
    "under a title": b"Results, first try,,\n,,\nRun,7\nepoch,loss\n1,0.5\n2,0.25\n",
    "under a title with another separator": b"Run 7, by night\nepoch;loss\n1;0,5\n2;0,25\n",
    "with units and a total": b"epoch,loss\n-,nats\n1,0.5\n2,0.25\nTotal,0.75\n",
    "with tensors": b"epoch,loss\n1,tensor(0.5)\n2,\"tensor(0.25, device='cuda:0')\"\n",
    "resumed in another order": b"epoch,loss\n1,0.5\nloss,epoch\n0.25,2\n",
    "resumed": b"epoch,loss\n1,0.5\nepoch,loss\n2,0.25\n",
}


def parsed(path, *pieces, **rooms):
    parser = parser_for(path, Metrics(**rooms))
    for piece in pieces:
        parser.feed(piece)
    parser.finish()
    return parser


def curve(text, name="loss"):
    series = parsed("log", text.encode()).metrics.series[name]
    axis = shared_axis([series])
    return axis, series.curve(axis)


@pytest.mark.parametrize("line", LINES)
def test_numbers_are_found_and_nothing_else(line):
    assert numbers_in(line, Metrics()) == LINES[line]


@pytest.mark.parametrize("kind", SHEETS)
def test_a_table_is_read_as_people_save_it(kind):
    series = parsed("M.CSV", SHEETS[kind]).metrics.series
    assert {name: each.curve("epoch") for name, each in series.items()} == {"loss": [(1, 0.5), (2, 0.25)]}


PARTS = [
    *(line.encode() for line in LINES),
    *SHEETS.values(),
    *[b"\n", b"\r", b"\r\n"] * 6,
    b"x=nan",
    b"\xff",
]


@given(
    st.sampled_from(["log", "m.csv"]),
    st.lists(st.sampled_from(PARTS) | st.binary(max_size=6), min_size=5, max_size=60).map(b"".join),
    st.lists(st.integers(0, 900), max_size=40),
)
def test_the_result_does_not_depend_on_how_the_bytes_were_split(path, data, cuts):
    def result(pieces):
        parser = parsed(path, *pieces, room_for_one=2)
        curves = {
            name: [each.curve(axis, extremes=True) for axis in ("step", "epoch", "reading")]
            for name, each in parser.metrics.series.items()
        }
        return repr(curves), parser.skipped

    whole = result([data])
    assert result(data[start:end] for start, end in pairwise([0, *sorted(cuts), None])) == whole
    assert result(data[index : index + 1] for index in range(len(data))) == whole


@given(st.lists(st.floats(), min_size=1, max_size=300))
def test_thinning_keeps_the_ends_and_the_extremes_and_invents_nothing(values):
    metrics = Metrics(room_for_one=4)
    for value in values:
        metrics.add({"x": value})
    series = metrics.series["x"]
    points = series.curve("reading", extremes=True)
    finite = [value for value in values if math.isfinite(value)]
    assert len(points) <= 20 and (points[0][0], points[-1][0]) == (1, len(values))
    assert all(repr(values[int(step) - 1]) == repr(value) for step, value in points)
    assert not finite or {min(finite), max(finite)} <= {value for _, value in points}
    assert series.not_finite == len(values) - len(finite)


def test_the_axis_is_the_step_or_the_epoch_while_that_only_grows():
    assert curve("step=10 loss=3\nstep=20 loss=2\nstep=20 loss=1") == ("step", [(10, 3), (20, 1)])
    assert curve("Epoch 1/2\nloss: 3\nEpoch 2/2\nloss: 2") == ("epoch", [(1, 3), (2, 2)])
    bars = "".join(f"\repoch {epoch} step {step} loss={step}" for epoch in (1, 2) for step in (1, 2))
    assert curve(bars) == ("epoch", [(0.5, 1), (1, 2), (1.5, 1), (2, 2)])
    assert curve("step=9 loss=3\nstep=5 loss=2") == ("reading", [(1, 3), (2, 2)])


def test_a_line_without_end_and_a_ragged_row_are_skipped_and_counted():
    parser = parsed("log", b"a=1 ", *[b"x" * LONGEST_LINE] * 3, b"\nb=2\n")
    assert (list(parser.metrics.series), parser.skipped) == (["b"], 1)
    parser = parsed("m.csv", b"a,b\n1,5,2,5\n3,4\n")
    assert (parser.metrics.series["b"].curve("reading"), parser.skipped) == ([(1, 4)], 1)


def test_hundreds_of_settings_do_not_keep_the_loss_out():
    text = "".join(f"setting_{index}: 1\n" for index in range(500)) + "lr=1 acc=1 loss=2\n" * 2
    metrics = parsed("log", text.encode()).metrics
    assert names_in_order([metrics])[:3] == ["loss", "acc", "lr"]
    assert len(metrics.series) == MOST_NAMES and not metrics.crowded
    metrics.add({f"layer_{index}": 1 for index in range(200)})
    assert metrics.crowded and "loss" in metrics.series


def test_links_lose_their_colour_and_punctuation_and_a_run_comes_first():
    log = (
        b"See (https://docs.example.org/a_(b)). Or 'http://[::1]:8888/?token=a', file:///etc/passwd\n"
        b"wandb: View run at \x1b[34m\x1b[4mhttps://wandb.example/me/vit/runs/x1\x1b[0m\n"
        b"javascript:alert(1) http:// http://[oops https://docs.example.org/a_(b)\x1b]0;title\x07"
    )
    assert runs_first(links_in(log)) == [
        "https://wandb.example/me/vit/runs/x1",
        "https://docs.example.org/a_(b)",
        "http://[::1]:8888/?token=a",
    ]
    assert host_of("https://wandb.example@other.example/") == "other.example"
