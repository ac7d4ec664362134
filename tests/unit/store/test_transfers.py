import resource
from pathlib import Path

import pytest

from slurmtui.model.transfer import TransferRequest
from slurmtui.store.transfers import claim_all, save_transfer

RECORDING = (Path(__file__).parents[2] / "recordings/transfer-order-v1.json").read_text()
ORDER = TransferRequest(
    direction="download",
    cluster="alpha",
    identity="8c91",
    sources=("caf\udce9", "*.csv"),
    destination="/home/me/dl/alpha-41",
    after_job="41",
    workdir="/scratch/vit",
)


def claimed(folder):
    saved, notes = claim_all(folder)
    for each in saved:
        each.release()
    return [each.request for each in saved], notes


def test_version_1_opens_whole(tmp_path):
    (tmp_path / "1.json").write_text(RECORDING)
    assert claimed(tmp_path) == ([ORDER], [])


def test_a_saved_transfer_is_claimed_by_one_process_at_a_time(tmp_path):
    saved = save_transfer(tmp_path, ORDER)
    assert claimed(tmp_path) == ([], [])
    saved.release()
    assert claimed(tmp_path) == ([ORDER], [])
    claim_all(tmp_path)[0][0].remove()
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "text",
    [
        *("", "[]", RECORDING[:50], RECORDING.replace('"version": 1', '"version": 2')),
        RECORDING.replace(r'["caf\udce9", "*.csv"]', "[]"),
    ],
)
def test_a_file_that_cannot_be_used_is_named_and_left(tmp_path, text):
    (path := tmp_path / "1.json").write_text(text)
    requests, (note,) = claimed(tmp_path)
    assert (requests, str(path) in note, path.read_text()) == ([], True, text)


def test_a_transfer_that_fits_only_in_part_is_not_saved(tmp_path):
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20, usual[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            save_transfer(tmp_path, ORDER)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert list(tmp_path.iterdir()) == []
