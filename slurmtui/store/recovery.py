"""Files that are left for the user to find: crash reports, and copies that are being edited."""

import os
import tempfile
import time
from pathlib import Path

from slurmtui.config.paths import state_folder


def save_crash_report(report: str) -> Path:
    """Returns the new file. Raises OSError."""
    state_folder().mkdir(0o700, parents=True, exist_ok=True)
    path = state_folder() / f"crash-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}.txt"
    path.write_text(report)
    return path


def new_edit_path(name: str) -> Path:
    """Returns a path of that name in a new folder, which outlasts a restart. Raises OSError."""
    folder = state_folder() / "edits"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    # Its own name gives the editor its file type. A Mac refuses one that is not UTF-8.
    return Path(tempfile.mkdtemp(dir=folder), name.encode(errors="replace").decode())
