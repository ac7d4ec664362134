"""sinfo's lines become each partition's free resources."""

import asyncio
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurmtui.base.text import encode
from slurmtui.model.nodes import Amount, FairShare, fold_names
from slurmtui.schedulers.slurm import sinfo

TOKEN = "~t0k3n~"
NODE = {
    "NodeList": "n1",
    "Partition": "gpu*",
    "Available": "up",
    "Time": "4:00:00",
    "StateLong": "mixed",
    "CPUsState": "4/12/0/16",
    "Memory": "4096",
    "AllocMem": "1024",
    "Gres": "gpu:a100:4(S:0-1)",
    "GresUsed": "gpu:a100:1(IDX:0)",
    "TimeStamp": "Unknown",
    "Reason": "none",
}


def free_resources(*nodes):
    lines = ("".join((NODE | node)[field] + TOKEN for field in sinfo.FIELDS) + "\n" for node in nodes)
    return asyncio.run(sinfo.parse(encode("".join(lines)), TOKEN))


@pytest.mark.parametrize("state", ["mixed", "mixed-", "idle~", "idle#", "planned", "completing"])
def test_a_node_that_takes_jobs_gives_what_it_has_left(state):
    found = free_resources({"StateLong": state})
    (gpu,) = found.partitions
    assert (gpu.name, gpu.is_default, gpu.time_limit) == ("gpu", True, 14400)
    assert (gpu.cpus, gpu.memory, gpu.gpus) == (
        Amount(12, 16),
        Amount(3 << 30, 4 << 30),
        {"a100": Amount(3, 4)},
    )
    assert not found.outages


@pytest.mark.parametrize(
    "change",
    [
        *({"StateLong": word} for word in ("down*", "drained", "draining", "idle*", "mixed@", "mixed$")),
        *({"StateLong": word} for word in ("maint", "reserved", "inval", "failing", "a new word")),
        {"Available": "down"},
        {"CPUsState": "16/0/0/16"},
    ],
    ids=str,
)
def test_what_no_job_could_get_is_not_free(change):
    found = free_resources(change)
    (gpu,) = found.partitions
    assert (gpu.cpus, gpu.memory, gpu.gpus) == (Amount(0, 16), Amount(0, 4 << 30), {"a100": Amount(0, 4)})
    assert len(found.outages) == ("StateLong" in change)


@pytest.mark.parametrize(
    ("gres", "used", "expected"),
    [
        ("(null)", "gpu:0", {}),
        ("gpu:4", "gpu:(null):1(IDX:0)", {"": (3, 4)}),
        ("gpu:2", "gpu:t4:2(IDX:0-1)", {"": (0, 2)}),
        ("gpu:t4:2(S:0),gpu:t4:2(S:1),mps:400", "gpu:t4:3(IDX:0,2-3),mps:0", {"t4": (1, 4)}),
        (
            "gpu:1g.5gb:7,gpu:2080:2",
            "gpu:1g.5gb:2(IDX:0,1),gpu:2080:0(IDX:N/A)",
            {"1g.5gb": (5, 7), "2080": (2, 2)},
        ),
        ("gpu:no_consume:1,gpumem:8", "gpu:0", {"": (1, 1)}),
    ],
)
def test_gpus_by_type(gres, used, expected):
    assert sinfo.gpus_of(gres, used) == {kind: Amount(*amount) for kind, amount in expected.items()}


def test_thousands_of_nodes_fold_into_a_row_for_each_reason():
    down = {"StateLong": "down*", "Reason": "rack 3 | no power\nsee ticket", "TimeStamp": "1700000000"}
    nodes = [
        {"NodeList": f"c{number:04}", "Partition": partition} | (down if 100 <= number < 1100 else {})
        for number in range(5000)
        for partition in ("long", "short")
    ]
    found = free_resources(*nodes)
    assert [(each.cpus.free, each.unavailable) for each in found.partitions] == [(4000 * 12, 1000)] * 2
    (outage,) = found.outages
    assert (outage.folded, outage.state) == ("c[0100-1099]", "down, not responding")
    assert (outage.reason, outage.partitions) == (down["Reason"], ["long", "short"])


def test_a_bad_record_is_counted_and_the_others_are_kept():
    found = free_resources({"CPUsState": "?"}, {"NodeList": "n2"})
    assert (found.partitions[0].nodes.total, found.notes) == (1, ("1 record from sinfo could not be read",))


VALUE = st.text(max_size=8) | st.text("0123456789/:gpu,()*", max_size=12)


@given(st.lists(st.dictionaries(st.sampled_from(sinfo.FIELDS), VALUE, max_size=3), max_size=5))
def test_no_reply_frees_more_than_there_is(nodes):
    for each in free_resources(*nodes).partitions:
        amounts = (each.nodes, each.cpus, each.memory, *each.gpus.values())
        assert all(0 <= amount.free <= amount.total for amount in amounts)


@given(st.sets(st.from_regex(r"(a|b-|r1n)[01289]{0,3}", fullmatch=True), max_size=30))
def test_folded_names_unfold_to_the_same(names):
    unfolded = []
    for stem, listed in re.findall(r"([^,\[]+)(?:\[([^]]+)\])?", fold_names(names)):
        unfolded += [] if listed else [stem]
        for first, last in re.findall(r"([0-9]+)(?:-([0-9]+))?", listed):
            unfolded += [f"{stem}{each:0{len(first)}}" for each in range(int(first), int(last or first) + 1)]
    assert sorted(unfolded) == sorted(names)


def test_shares():
    output = "CLUSTER: a\nroot|||\n lab|ada||0.250000\n lab|ada|gpu|nan\n"
    assert sinfo.parse_shares(output) == [FairShare("lab", None, 0.25), FairShare("lab", "gpu", None)]
