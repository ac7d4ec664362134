"""The tar streams, and the rate in a report."""

import io
import tarfile
from pathlib import Path

import pytest

from slurmtui.model import transfer
from slurmtui.remote.files import gnu_formats


@pytest.mark.parametrize("step", [1, 511, 1 << 20])
async def test_only_plain_files_within_the_budget_are_unpacked_however_they_arrive(step):
    contents = {"empty": b"", "long/" * 50 + "name": b"x" * 512, "huge/" * 50: bytes(9000), "last": b"end"}
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w", format=tarfile.GNU_FORMAT) as tar:
        link = tarfile.TarInfo("link" * 50)
        link.type, link.linkname = tarfile.SYMTYPE, "/etc" * 50
        tar.addfile(link)
        for name, data in contents.items():
            member = tarfile.TarInfo(f"./{name}")
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    unpacker, data = gnu_formats.Unpacker(5000), stream.getvalue()
    for start in range(0, len(data), step):
        await unpacker.take(data[start : start + step])
    assert unpacker.files == {name: data for name, data in contents.items() if len(data) < 5000}


def test_a_name_of_any_length_is_packed():
    names = ["n" * length for length in range(1, 1100)]
    data = b"".join(gnu_formats.member(name, b"data", 0o755, 1.5) for name in names) + gnu_formats.END
    with tarfile.open(fileobj=io.BytesIO(data)) as tar:
        assert [(each.name, each.size, each.mode, each.mtime) for each in tar] == [
            (name, 4, 0o755, 1.5) for name in names
        ]


def test_the_rate_is_that_of_the_last_seconds_and_leaves_out_what_was_resumed(monkeypatch):
    now = 0
    monkeypatch.setattr(transfer.time, "monotonic", lambda: now)
    report = transfer.TransferReport(destination=Path(), total_bytes=17_000, resumed_bytes=5000)
    report.advance(0)
    assert (report.rate, report.seconds_left) == (None, None)
    for count in [1000] * 10 + [100] * 10:
        now += 1
        report.advance(count)
    assert (report.done_bytes, report.rate, report.seconds_left) == (16_000, 100, 10)
    now += 5
    assert report.rate == 50
