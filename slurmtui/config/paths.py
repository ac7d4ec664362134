"""Where files live on this machine."""

import os
from pathlib import Path

from platformdirs.unix import Unix

from slurmtui.errors import NotFound

# The XDG places on a Mac too, as for most terminal tools.
_DIRS = Unix("slurmtui")


def default_config_file() -> Path:
    return _DIRS.user_config_path / "config.toml"


def state_folder() -> Path:
    return _DIRS.user_state_path


def local_path(text: str, base: Path | None = None) -> Path:
    """Returns an absolute path from what the user typed; a relative one starts at `base`."""
    try:
        return Path(os.path.abspath(os.path.join(base or "", os.path.expanduser(text))))
    except FileNotFoundError:
        raise NotFound("The current folder no longer exists", hint="Change to another.") from None
