"""The machine that slurmtui runs on."""

from pathlib import Path

THIS_MACHINE = "this machine"
"""What a message calls it."""
LOCAL_CLUSTER = "local"
"""What `-c` calls it."""


def current_folder() -> Path:
    """For a dialog, which says where its paths start. An app can outlive the folder that it began in."""
    try:
        return Path.cwd()
    except OSError:
        return Path.home()
