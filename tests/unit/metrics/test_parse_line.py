"""Each number in a log gets the right name and value, or is left out with a reason."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurmtui.services.metrics.parse_file import parser_for
from slurmtui.services.metrics.parse_line import numbers_in
from slurmtui.services.metrics.series import Metrics
from tests.unit.metrics.test_parse_file import parsed

PLAIN = {
    "step 10 loss=0.3": {"step": 10, "loss": 0.3},
    "Epoch 3: loss: 0.4": {"Epoch": 3, "loss": 0.4},
    "INFO training loss=0.3": {"training_loss": 0.3},
    "12:00:01 node07 INFO loss: 0.3": {"loss": 0.3},
    "Finished epoch 3 with average loss: 0.3": {"epoch": 3, "loss": 0.3},
    "12:00:01 - test - INFO - loss: 0.3": {"loss": 0.3},
    "resnet loss: 0.3": {"loss": 0.3},
    "Train: loss=0.3 acc=0.7": {"loss": 0.3, "acc": 0.7},
    "test.py:9 /data/val/ name=test, loss=0.3": {"loss": 0.3},
    "train loss 4.2, val loss 4.3, time: 3": {"train_loss": 4.2, "val_loss": 4.3, "time": 3},
    # Lightning, Keras, Hugging Face's Trainer
    "Epoch 2:  40%|██ | 4/10 [00:01<00:02, 3.1it/s, v_num=0, train_loss=0.5, val_acc=0.7]": {
        "Epoch": 2,
        "v_num": 0,
        "train_loss": 0.5,
        "val_acc": 0.7,
    },
    "50/50 ━━━━ 2s 9ms/step - accuracy: 0.8 - loss: 0.5 - val_loss: 0.6": {
        "accuracy": 0.8,
        "loss": 0.5,
        "val_loss": 0.6,
    },
    "{'eval_loss': 0.6, 'eval_runtime': 2.5, 'epoch': 1.0}": {
        "eval_loss": 0.6,
        "eval_runtime": 2.5,
        "epoch": 1,
    },
    # timm and fairseq
    "Train: 3 [ 50/900 (  6%)]  Loss: 2.5 (2.6)  LR: 1.0e-03": {"Train": 3, "Loss": 2.5, "LR": 0.001},
    "INFO | train_inner | epoch 002:  30 / 90 loss=7.5, ppl=180": {"epoch": 2, "loss": 7.5, "ppl": 180},
}
TOLD_APART = {
    "Train: loss=0.3 | Val: loss=0.9": {"Train_loss": 0.3, "Val_loss": 0.9},
    "[train] loss=0.3 [valid] loss=0.9 lr=0.1": {"train_loss": 0.3, "valid_loss": 0.9, "lr": 0.1},
    "Step 1 Gen Loss: 4.0 | Disc Loss: 0.1": {"Step": 1, "Gen_Loss": 4, "Disc_Loss": 0.1},
    "[D loss: 0.5] [G loss: 1.5]": {"D_loss": 0.5, "G_loss": 1.5},
    "loss=0.3 (avg loss=0.4)": {"loss": 0.3, "avg_loss": 0.4},
    "Top-1 acc: 70 Top-5 acc: 90": {"Top-1_acc": 70, "Top-5_acc": 90},
    "Critic: loss=2 q=3": {"Critic_loss": 2, "Critic_q": 3},
    "birds: loss=1 f1=2 | cars: loss=3 f1=4": {"birds_loss": 1, "birds_f1": 2, "cars_loss": 3, "cars_f1": 4},
    "Train Loss: 1 Acc: 2 | Val Loss: 3 Acc: 4": {
        "Train_Loss": 1,
        "Train_Acc": 2,
        "Val_Loss": 3,
        "Val_Acc": 4,
    },
    "val Loss: 0.4 Acc: 0.7": {"val_Loss": 0.4, "val_Acc": 0.7},
    "Test set: Average loss: 0.04": {"Test_loss": 0.04},
    "step=9 phase=val, loss=0.9": {"step": 9, "val_loss": 0.9},
    '{"mode": "val", "epoch": 2, "loss": 0.9}': {"epoch": 2, "val_loss": 0.9},
    "Validation: 100%|██| 9/9 [00:01<00:00, 8.2it/s, loss=0.9]": {"Validation_loss": 0.9},
    "step 7 | time per step: 0.25": {"step": 7, "per_step": 0.25},
    # timm, fairseq, Megatron
    "Test: [  9/9]  Loss:   1.25 ( 1.30)  Acc@1: 71.0 (70.5)": {"Test_Loss": 1.25, "Test_Acc@1": 71},
    "INFO | valid | epoch 002 | loss 7.75 | ppl 215": {"epoch": 2, "valid_loss": 7.75, "valid_ppl": 215},
    " iteration 20/ 500 | lm loss: 9.5E+00 | grad norm: 1.5 | params norm: 310 | nan iterations: 0": {
        "iteration": 20,
        "lm_loss": 9.5,
        "grad_norm": 1.5,
        "params_norm": 310,
        "nan_iterations": 0,
    },
}
COMMAS = {
    "loss: 0,412": {"loss": 0.412},
    "loss: 1,234, acc: 0,87": {"loss": 1.234, "acc": 0.87},
    "step=1,200 loss=2,5e-03": {"step": 1200, "loss": 0.0025},
    "wps=1,200 loss=0.5": {"wps": 1200, "loss": 0.5},
    "mem=12,050 tok/s=3,400 total_steps=100,200 loss=0.5": {
        "mem": 12050,
        "tok/s": 3400,
        "total_steps": 100200,
        "loss": 0.5,
    },
    "mem=12,345 ep_rew_mean=1,250 loss_scale=65,536 loss=0.5": {
        "mem": 12345,
        "ep_rew_mean": 1250,
        "loss_scale": 65536,
        "loss": 0.5,
    },
    "loss=0.5,2027-01-02": {"loss": 0.5},
    "f1: 0,80": {"f1": 0.8},
    "energy: -1,234.5 tokens: 1,200": {"energy": -1234.5, "tokens": 1200},
    "energy: 1.234,5": {"energy": 1234.5},
    "loss=1,acc=2": {"loss": 1, "acc": 2},
}
LINES = PLAIN | TOLD_APART | COMMAS


def last_values(text, path="log"):
    metrics = parsed(path, text.encode()).metrics
    return {name: series.last for name, series in metrics.series.items()}, list(metrics.unclear)


@pytest.mark.parametrize("line", LINES)
def test_a_line_is_read_as_its_program_meant_it(line):
    metrics = Metrics()
    assert (numbers_in(line, metrics), metrics.unclear) == (LINES[line], {})


@pytest.mark.parametrize(
    "text",
    [
        "x: 1,200",
        "x=0,1",
        "x=3,4,5",
        "x=1 x=2",
        "x=30,60",
        "x=3,10",
        "{'x': 1} {'x': 2}",
    ],
)
def test_what_has_two_readings_is_left_out(text):
    assert last_values(f"{text}\ny=1") == ({"y": 1}, ["x"])


@pytest.mark.parametrize(
    "pair",
    [
        "milestones=100,200",
        "hidden=128,256",
        "hidden=128,256,512",
        "decay_steps=300,600",
        "range=0,10",
        "betas=0.9,0.999",
        "lrs=1e-3,1e-4",
        "w=1,0.5,2",
        "eval_steps=100,200,300",
        "maps=128,256",
    ],
)
def test_a_list_is_no_number_with_thousands_or_decimals(pair):
    assert last_values(f"{pair} lr=0.1") == ({"lr": 0.1}, [pair.partition("=")[0]])


def test_a_curve_goes_on_past_a_thousand():
    assert last_values("queue=950 loss=0.6\nqueue=1,250 loss=0.5") == ({"queue": 1250, "loss": 0.5}, [])


def all_values(text, path="log"):
    metrics = parsed(path, text.encode()).metrics
    found = {name: [value for _, value in each.curve("reading")] for name, each in metrics.series.items()}
    return found, list(metrics.unclear)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "step 1 loss: 1\nstep 1 style loss: 91\nstep 2 loss: 2\nstep 2 style loss: 92",
            {"loss": [1, 2], "style_loss": [91, 92]},
        ),
        ("Total loss: 91\nloss: 1\nTotal loss: 92\nloss: 2", {"loss": [1, 2], "Total_loss": [91, 92]}),
        ("step 1 loss: 1\nstep 1 neural style loss: 91", {"loss": [1], "style_loss": [91]}),
        (
            "step 1 loss: 1\nstep 2 D loss: 9\nstep 3 loss: 2\nstep 4 D loss: 8",
            {"loss": [1, 2], "D_loss": [9, 8]},
        ),
        ("Style x: 1\nContent x: 2\nStyle x: 3\nx: 4", {"Style_x": [1, 3], "Content_x": [2], "x": [4]}),
        ("Final x: 1\nstep 1 x: 2\nstep 1 D x: 3", {"x": [1, 2], "D_x": [3]}),
        ("Total x: 9\nMean x: 3", {"Total_x": [9], "Mean_x": [3]}),
        ("loss: 2\nloss: 1\nbest loss: 1\nINFO loss=3", {"loss": [2, 1, 3], "best_loss": [1]}),
        ("step 1 loss: 2\nSaved checkpoint loss=2\nstep 2 loss: 1", {"loss": [2, 2, 1]}),
        ("step 1 resnet loss: 3\nstep 2 resnet loss: 2\nFinal loss: 1", {"loss": [3, 2, 1]}),
        ("step 1 warmup loss: 3\nstep 2 loss: 2\nstep 3 loss: 1", {"loss": [3, 2, 1]}),
    ],
)
def test_a_word_before_a_name_counts_once_other_lines_show_two_metrics(text, expected):
    assert all_values(text) == (expected, [])


@pytest.mark.parametrize(
    ("text", "expected", "unclear"),
    [
        ("Train:\n  loss: 1\nVal:\n  loss: 9\n" * 2, {"loss": [1, 1], "Val_loss": [9, 9]}, []),
        ("Test\n\tloss: 9\n\n\t{'f1': 8}\nloss: 1", {"Test_loss": [9], "Test_f1": [8], "loss": [1]}, []),
        ("Train:\nloss: 1\nVal:\nloss: 9\n" * 2, {"loss": [1, 1]}, ["loss"]),
        ("== Validation ==\nloss: 9\n== Training ==\nloss: 1", {"loss": [1]}, ["loss"]),
        ("12:00 INFO loss: 1\n12:01 INFO Eval:\n12:02 INFO loss: 9", {"loss": [1]}, ["loss"]),
        ("loss: 1\nVal:\nval_acc: 8\nloss: 9", {"loss": [1], "val_acc": [8]}, ["loss"]),
        ("Training\nloss: 1\nTesting\nacc: 9", {"loss": [1], "acc": [9]}, []),
        ("loss: 2\nValidating\nval_loss: 9\nloss: 1", {"loss": [2, 1], "val_loss": [9]}, []),
        (" step 1 loss: 2\nEvaluating...\n step 2 loss: 1", {"loss": [2, 1]}, []),
    ],
)
def test_a_split_on_a_line_of_its_own_keeps_its_numbers_apart(text, expected, unclear):
    assert all_values(text) == (expected, unclear)


def test_a_comma_between_whole_numbers_needs_proof_of_decimal_commas():
    assert all_values("gpus=0,1 milestones=30,60\nloss=0.5") == ({"loss": [0.5]}, ["gpus", "milestones"])
    assert all_values("loss: 0,412\ntime: 30,60") == ({"loss": [0.412], "time": [30.6]}, [])
    assert all_values("time: 30,60 f1: 0,87") == ({"time": [30.6], "f1": [0.87]}, [])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("pooling,acc\nmax,0.7\nmean,0.9\nsum,0.8", [0.7, 0.9, 0.8]),
        ("pooling,epoch,acc\navg,1,0.7\ntotal,1,0.9\nTotal,,1.6", [0.7, 0.9]),
        ("fold,acc\n1,0.7\n2,0.9\nmean,0.8", [0.7, 0.9]),
        (",acc\n0,0.7\n1,0.9\nmean,0.8\nsum,1.6", [0.7, 0.9]),
    ],
)
def test_a_row_is_a_summary_only_where_its_word_replaces_a_number(text, expected):
    assert all_values(text, "m.csv")[0]["acc"] == expected


def test_ranks_and_log_levels_do_not_make_two_metrics():
    text = "rank0 loss=4\nrank1 loss=3\nINFO loss=2\nDEBUG loss=2\nAverage loss: 2\nFinal loss: 1"
    assert last_values(text) == ({"loss": 1}, [])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('step,x,y\n1,"1,200",0.5', ({"x": 1200, "y": 0.5}, [])),
        ('step,x,y\n1,"1,200","0,5"', ({"x": 1.2, "y": 0.5}, [])),
        ('step,x,tokens\n1,"1,200","1,200"', ({"tokens": 1200}, ["x"])),
        ("step;x;y\n1;1.200;0,5", ({"x": 1200, "y": 0.5}, [])),
        ("step,x,y\n1,(0.5),\u22122", ({"x": -0.5, "y": -2}, [])),
        ("step,x,file\n1,about 3,a1.pt\n2,2,a2.pt", ({"x": 2}, ["x"])),
        ("step,x,x\n1,2,3", ({}, ["x"])),
        ("step,x\n1,2\n2,about 3", ({"x": 2}, ["x"])),
        ("step,split,loss\n1,train,0.3\n1,val,0.9", ({"loss": 0.3, "val_loss": 0.9}, [])),
    ],
)
def test_a_tables_cells_are_read_rightly_or_left_out(text, expected):
    assert last_values(text, "m.csv") == expected


def test_columns_in_a_log_are_read_under_their_own_heading():
    text = (
        "   Step   Temp   c_msd[4]\n 0 1.5 0\nWARNING: a bond is long\n 50 1.25 2e-1\n"
        "Loop time of 0.5 on 4 procs for 50 steps\n 1 9 9\nStep Press Temp\n 100 7 1.0\n 1 9\n"
    )
    series = parsed("log", text.encode()).metrics.series
    assert {name: each.curve("step") for name, each in series.items()} == {
        "Temp": [(0, 1.5), (50, 1.25), (100, 1)],
        "c_msd[4]": [(0, 0), (50, 0.2)],
        "Press": [(100, 7)],
    }


def test_a_metric_that_gave_way_to_settings_keeps_its_first_value():
    text = "loss=9\n" + "".join(f"setting_{index}=1\n" for index in range(300)) + "loss=2\n"
    series = parsed("log", text.encode()).metrics.series["loss"]
    assert (series.highest, series.count) == (9, 2)


@given(st.lists(st.sampled_from(list(LINES)), min_size=2, max_size=12), st.data())
def test_a_last_value_does_not_depend_on_where_reading_began(lines, data):
    text = "\n".join(lines).encode() + b"\n"
    parser = parser_for("log", Metrics())
    parser.jump()
    parser.feed(text[data.draw(st.integers(0, len(text))) :])
    whole = parsed("log", text).metrics
    for name, series in parser.metrics.series.items():
        told_apart = [each.last for other, each in whole.series.items() if f"_{other}".endswith(f"_{name}")]
        assert name in whole.unclear or series.last in told_apart


@given(
    st.dictionaries(
        st.sampled_from(["Gen", "Disc", "Style", "box", "Train", "Val", "Test", "grad", "lm"]),
        st.integers(0, 9999).map(lambda number: number / 8),
        min_size=2,
    ),
    st.sampled_from(["{} loss: {}", "{}: loss={}", "[{}] loss={}", "{} norm = {}"]),
    st.sampled_from([" | ", ", ", "  ", " ", "\t", " - "]),
)
def test_numbers_with_different_labels_in_a_line_all_keep_their_own(values, form, gap):
    found, unclear = last_values("step 3" + gap + gap.join(form.format(*each) for each in values.items()))
    assert (list(found.values()), unclear) == (list(values.values()), [])
    assert all(
        label in name or name in ("loss", "Val_loss", "Test_loss")
        for name, label in zip(found, values, strict=True)
    )


@given(st.integers(-(10**9), 10**9), st.integers(0, 4), st.booleans(), st.booleans(), st.booleans())
def test_a_number_with_a_comma_is_right_or_left_out(digits, places, is_grouped, is_european, in_table):
    value = digits / 10**places
    text = f"{value:{',' * is_grouped}.{places}f}"
    text = text.translate(str.maketrans(",.", ".,")) if is_european else text
    found = last_values(f'step,x\n1,"{text}"', "m.csv") if in_table else last_values(f"x: {text}")
    assert "," not in text or found in (({"x": value}, []), ({}, ["x"]))
