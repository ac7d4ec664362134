"""How the person last left the grid. Losing these costs little, so no fault here stops the app."""

from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from slurmtui.config.paths import state_folder
from slurmtui.config.whole_file import write_whole
from slurmtui.errors import ActionFailed
from slurmtui.model.columns import Sort
from slurmtui.model.snapshot import DEFAULT_WINDOW
from slurmtui.model.units import LONGEST_WINDOW
from slurmtui.model.versions import is_newer

PREFERENCES_VERSION = 1


class Preferences(Struct, frozen=True, kw_only=True):
    version: int = PREFERENCES_VERSION
    sort: Sort = Sort()
    columns: dict[str, bool] = {}
    """Only those that the person has switched on or off."""
    window: Annotated[int, Meta(ge=1, le=LONGEST_WINDOW)] = DEFAULT_WINDOW
    light: bool = False


def preferences_file() -> Path:
    return state_folder() / "preferences.json"


def load_preferences(path: Path) -> Preferences:
    if is_newer(fields := _read(path), PREFERENCES_VERSION):
        return Preferences()
    try:
        return msgspec.convert(fields, Preferences)
    except msgspec.ValidationError:
        return Preferences()


def save_preferences(path: Path, preferences: Preferences) -> None:
    """Raises OSError, or ActionFailed for a file from a newer release, which is left as it is."""
    if is_newer(_read(path), PREFERENCES_VERSION):
        raise ActionFailed(f"This will not be remembered: a newer slurmtui wrote {path}")
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_whole(path, msgspec.json.encode(preferences))


def _read(path: Path) -> object:
    try:
        return msgspec.json.decode(path.read_bytes())
    except (OSError, ValueError, msgspec.MsgspecError):
        return None
