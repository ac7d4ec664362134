"""Where the submit form shows an error."""

import pytest

from slurmtui.config.paths import local_path
from slurmtui.errors import ConnectionLost, NotFound, NoWorkdir, UsageError, WrongOption, WrongWorkdir
from slurmtui.schedulers.sbatch import options
from slurmtui.services.submit.draft import OPTIONS, WHAT, Draft


@pytest.mark.parametrize(
    ("error", "field"),
    [
        (NoWorkdir("/work/train does not exist"), "workdir"),
        (WrongWorkdir("/work/train is not a folder"), "workdir"),
        (WrongOption("train is neither an option nor an option's value"), OPTIONS),
        (NotFound("/home/train does not exist"), WHAT),
        (ConnectionLost("The connection to train was lost"), None),
        (UsageError("It is not clear which cluster to submit to"), None),
    ],
)
def test_an_error_goes_to_its_field_by_its_kind(error, field):
    draft = Draft()
    draft.values[WHAT] = "scripts/train"
    assert draft.field_at_fault(error) == field


@pytest.mark.parametrize("read", [options.time_limit, options.array_tasks])
def test_an_option_that_cannot_be_read_goes_to_the_options(read):
    with pytest.raises(UsageError) as raised:
        read("soon")
    assert Draft().field_at_fault(raised.value) == OPTIONS


def test_a_relative_path_in_a_folder_that_was_removed_is_an_error_with_a_fix(tmp_path, monkeypatch):
    (gone := tmp_path / "gone").mkdir()
    monkeypatch.chdir(gone)
    gone.rmdir()
    with pytest.raises(NotFound, match="Change to another"):
        local_path("train.sh")
    assert local_path("train.sh", tmp_path) == tmp_path / "train.sh"
