"""Shortening names and parameters so that what differs stays."""

from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurmtui.tui.jobs.shorten import Names, Parameters


def shown(texts, width):
    names = Names(set(texts))
    shortened = (names.shorten(text, width) for text in texts)
    return [text if len(text) <= width else f"{text[: width - 1]}…" for text in shortened]


@pytest.mark.parametrize(
    ("texts", "width", "expected"),
    [
        (["short", "shorter"], 12, ["short", "shorter"]),
        (["a-name-that-goes-on-and-on", "other"], 12, ["a-name-that…", "other"]),
        (["a-name-that-goes-on-and-on"], 12, ["a-name-that…"]),
        (["resnet-imagenet-seed-10", "resnet-imagenet-seed-11"], 12, ["…seed-10", "…seed-11"]),
        (["finetune-lr-1e-3-warm", "finetune-lr-1e-4-warm"], 14, ["…lr-1e-3-warm", "…lr-1e-4-warm"]),
        (["experimentalA", "experimentalB"], 8, ["experi…A", "experi…B"]),
    ],
)
def test_a_name_loses_what_others_have_too(texts, width, expected):
    assert shown(texts, width) == expected


@pytest.mark.parametrize("width", range(12, 60))
def test_a_workflows_jobs_can_be_told_apart_at_any_width(width):
    steps = ("FASTQC", "TRIMGALORE", "ALIGN_STAR_STAR_ALIGN", "SALMON_QUANT", "SALMON_INDEX")
    texts = [f"nf-NFCORE_RNASEQ_RNASEQ_{step}_(S{sample})" for step in steps for sample in (1, 2, 12)]
    assert len(set(shown([*texts, "train"], width))) == len(texts) + 1


@given(st.lists(st.text("ab1.e-_ 評", max_size=30), min_size=1, max_size=6), st.integers(1, 30))
def test_nothing_is_added_to_a_name_or_left_out_unmarked(texts, width):
    for text in texts:
        first, *others = Names(set(texts)).shorten(text, width).split("…")
        assert text.startswith(first)
        rest = text[len(first) :]
        for part in others:
            rest = rest[rest.index(part, 1) + len(part) :] if part else rest
        assert text.endswith(others[-1]) if others else not rest


@pytest.mark.parametrize(
    ("width", "expected"),
    [
        (60, "model=vit lr=0.1 batch_size=32 seed=1"),
        (37, "lr=0.1 batch_size=32 seed=1 …"),
        (24, "lr=0.1 ba…=32 se…=1"),
        (12, "0.1 32 1"),
    ],
)
def test_a_sweeps_tasks_all_take_the_form_that_fits_the_longest(width, expected):
    tasks = [
        (("model", "vit"), ("lr", lr), ("batch_size", size), ("seed", seed))
        for lr, size, seed in product(("0.1", "0.001"), ("32", "128"), "12")
    ]
    sweep = Parameters(tasks)
    assert sweep.shorten(tasks[0], width) == expected
    assert len({sweep.shorten(task, width)[:width] for task in tasks}) == len(tasks)
