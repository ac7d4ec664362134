"""How the person last left the grid. Losing these costs little, so no fault here stops the app."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from slurmtui.config.paths import state_folder
from slurmtui.model.columns import Sort
from slurmtui.model.snapshot import DEFAULT_WINDOW
from slurmtui.model.units import LONGEST_WINDOW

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
    try:
        return msgspec.json.decode(path.read_bytes(), type=Preferences)
    except (OSError, ValueError, msgspec.MsgspecError):
        return Preferences()


def save_preferences(path: Path, preferences: Preferences) -> None:
    """Raises OSError. A file from a newer release is left as it is."""
    if preferences.version > PREFERENCES_VERSION:
        return
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.write_bytes(msgspec.json.encode(preferences))
        draft.replace(path)
    finally:
        with suppress(OSError):
            draft.unlink()
