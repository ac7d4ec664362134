import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurmtui.base.units import format_duration, parse_duration
from slurmtui.config.hosts import Address, parse_address
from slurmtui.errors import UsageError
from slurmtui.model.job import Job, State, combined_state
from slurmtui.model.job_id import count_tasks, overlaps
from slurmtui.model.submission import normalize_script


@pytest.mark.parametrize(
    ("job_id", "count"),
    [("12", 1), ("12_3", 1), ("12+1", 1), ("12_[1-100%5]", 100), ("12_[1,3,7-9]", 5), ("12_[1-99:2]", 50)],
)
def test_count_tasks(job_id, count):
    assert count_tasks(job_id) == count


@pytest.mark.parametrize(
    ("wanted", "job_id", "expected"),
    [
        *[("12", other, True) for other in ("12", "12_3", "12_[1-9]", "12+0")],
        *[("12_3", other, False) for other in ("12", "12_30", "12_[4-9]", "12_[2-8:2]", "13_3")],
        ("12", "123", False),
        ("12_3", "12_[1-9%2]", True),
        ("12_[1-4000000]", "12_[3999999]", True),
    ],
)
def test_overlaps(wanted, job_id, expected):
    assert overlaps(wanted, job_id) is expected


@pytest.mark.parametrize(
    ("states", "expected"),
    [
        ("COMPLETED COMPLETED", "COMPLETED"),
        ("FAILED PENDING", "PENDING"),
        ("PENDING RUNNING", "RUNNING"),
        ("COMPLETED UNKNOWN", "UNKNOWN"),
        ("COMPLETED CANCELLED FAILED", "FAILED"),
    ],
)
def test_an_arrays_state(states, expected):
    assert (
        combined_state(Job(cluster="a", id="1", name="", state=State(s)) for s in states.split()) == expected
    )


@given(st.integers(0, 10**8))
def test_a_duration_reads_back(seconds):
    assert parse_duration(format_duration(seconds)) == seconds


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("90m", 5400),
        ("1H 30min", 5400),
        ("1.5 days", 129600),
        ("1-12:00", 129600),
        ("7", None),
        ("-1d", None),
    ],
)
def test_durations_as_typed(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    ("text", "address"),
    [
        ("alpha", Address("alpha")),
        ("me@uni.edu@login:2222", Address("login", "me@uni.edu", 2222)),
        ("[::1]:22", Address("::1", None, 22)),
    ],
)
def test_addresses(text, address):
    assert parse_address(text) == address


@pytest.mark.parametrize("text", ["", "-oX=y", "a b", "a;b", "$(x)@a", "a:0", "a:99999"])
def test_what_is_no_address(text):
    with pytest.raises(UsageError):
        parse_address(text)


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_scripts_as_editors_save_them(ending, encoding):
    clean = "#!/bin/sh\necho é\n"
    assert normalize_script(clean.replace("\n", ending).encode(encoding), "a.sh") == clean.encode()


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (b"", "empty"),
        (b"\x7fELF\0", "not a text file"),
        (b"ls\n", "no #! line"),
        (b"#!" * (3 << 20), "4 MiB"),
    ],
    ids=["empty", "binary", "no shebang", "huge"],
)
def test_what_is_no_script(script, message):
    with pytest.raises(UsageError, match=message):
        normalize_script(script, "a.sh")
