"""The user's last settings of the grid. Losing them costs little, so no fault here stops the app."""

from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from slurmtui.base.units import LONGEST_WINDOW
from slurmtui.base.versioned_json import NewerVersion, from_json, write_json
from slurmtui.config.paths import state_folder
from slurmtui.errors import ActionFailed
from slurmtui.model.columns import Sort
from slurmtui.model.snapshot import DEFAULT_WINDOW

PREFERENCES_VERSION = 1


class Preferences(Struct, frozen=True, kw_only=True):
    """The grid's order, columns and history window, and the theme."""

    version: int = PREFERENCES_VERSION
    sort: Sort = Sort()
    columns: dict[str, bool] = {}
    """The columns that the user has switched on or off."""
    window: Annotated[int, Meta(ge=1, le=LONGEST_WINDOW)] = DEFAULT_WINDOW
    light: bool = False


def preferences_file() -> Path:
    return state_folder() / "preferences.json"


def load_preferences(path: Path) -> Preferences:
    try:
        return from_json(path.read_bytes(), Preferences, PREFERENCES_VERSION)
    except (OSError, ValueError):
        return Preferences()


def save_preferences(path: Path, preferences: Preferences) -> None:
    """Writes the file. Raises OSError, or ActionFailed if a newer release wrote it, and then leaves it."""
    try:
        from_json(path.read_bytes(), Preferences, PREFERENCES_VERSION)
    except NewerVersion:
        raise ActionFailed(f"This will not be remembered: a newer slurmtui wrote {path}") from None
    except (OSError, ValueError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_json(path, preferences)
