"""The samples of stored formats, and the state folder of a laptop that ran the first release."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from slurmtui.config.paths import state_folder

RECORDINGS = Path(__file__).parents[1] / "recordings"


def restore_state(sample="submits-v1"):
    """Makes the sample this test's state folder. Returns the path of the config that goes with it."""
    folder = state_folder()
    shutil.copytree(RECORDINGS / sample, folder, dirs_exist_ok=True)
    for dump in list(folder.glob("*.sql")):
        with closing(sqlite3.connect(dump.with_suffix(".sqlite3"))) as database:
            database.executescript(dump.read_text())
        dump.unlink()
    return folder / "config.toml"
