"""The records of a run's results."""

import math
import pickle
import random

import pytest

from slurmtui import State, Task
from slurmtui.api.display import table_html
from slurmtui.api.results import _ambiguous
from slurmtui.api.rows import natural
from slurmtui.model.job import Job


def test_numbers_come_back_as_they_went_in():
    generator = random.Random(0)
    for _ in range(500):
        for number in (
            generator.randint(-(10**20), 10**20),
            math.ldexp(generator.uniform(-1, 1), generator.randint(-99, 99)),
        ):
            assert repr(natural(repr(number))) == repr(number)
    assert [natural(text) for text in ("1e-4", "true", "false")] == [0.0001, True, False]


@pytest.mark.parametrize(
    "text", ["007", "1_000", " 1", "1\n", "", "nan", "inf", "12e4567", "1.2.3", "True", "9" * 5000]
)
def test_other_text_stays_text(text):
    assert natural(text) == text


def test_values_that_would_become_one_number_stay_text():
    tasks = [(("python", version), ("n", n)) for version in ("3.1", "3.10") for n in ("1", "1.0", "true")]
    assert _ambiguous(tasks) == {"python"}


def test_a_row_has_a_column_for_each_value_whatever_its_name():
    unknown = dict.fromkeys(("explanation", "exit_code", "start", "elapsed", "folder"))
    parameters, metrics = {"task": "cola", "param_task": 2, "lr": 0.1}, {"lr": 0.05, "elapsed": 3.0}
    task = Task(task=0, ref="a:1_0", state=State.COMPLETED, parameters=parameters, metrics=metrics, **unknown)
    assert dict(task) == unknown | {
        "task": 0,
        "ref": "a:1_0",
        "state": "COMPLETED",
        "param_task": "cola",
        "param_param_task": 2,
        "lr": 0.1,
        "metric_lr": 0.05,
        "metric_elapsed": 3.0,
    }
    assert pickle.loads(pickle.dumps(task)).parameters == parameters
    with pytest.raises(AttributeError):
        task.state = State.FAILED


def test_a_notebooks_table_is_small_and_has_no_markup_from_the_cluster():
    text = "<img src=x>\x1b"
    jobs = [Job(cluster="a", id=f"1_{n}", name=text, state=State.COMPLETED) for n in range(499)]
    jobs.append(
        Job(cluster="a", id="1_499", name=text, state=State.FAILED, note=text, parameters=(("p", text),))
    )
    html = table_html(["a:1"], jobs, 0, [text])
    assert "<img" not in html and "\x1b" not in html and html.count("&lt;img src=x&gt;") == 4
    assert html.index("a:1_499") < html.index("a:1_0") and "and 490 more" in html and html.count("<tr>") == 12
