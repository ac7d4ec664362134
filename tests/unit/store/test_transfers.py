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
    kept, notes = claim_all(folder)
    for each in kept:
        each.release()
    return [each.order for each in kept], notes


def test_version_1_opens_whole(tmp_path):
    (tmp_path / "1.json").write_text(RECORDING)
    assert claimed(tmp_path) == ([ORDER], [])


def test_an_order_is_only_ever_in_one_pair_of_hands(tmp_path):
    kept = save_transfer(tmp_path, ORDER)
    assert claimed(tmp_path) == ([], [])
    kept.release()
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
    orders, (note,) = claimed(tmp_path)
    assert (orders, str(path) in note, path.read_text()) == ([], True, text)


def test_an_order_that_fits_only_in_part_is_not_kept(tmp_path):
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20, usual[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            save_transfer(tmp_path, ORDER)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert list(tmp_path.iterdir()) == []
