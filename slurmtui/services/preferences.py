"""The user's preferences, saved as they change."""

import asyncio
from pathlib import Path

from msgspec.structs import replace

from slurmtui.errors import ActionFailed
from slurmtui.store.preferences import Preferences, load_preferences, save_preferences


class SavedPreferences:
    """The current preferences and their file."""

    def __init__(self, path: Path | None) -> None:
        """With no path they last until the app ends."""
        self._path = path
        self._saving = asyncio.Lock()
        self.current = load_preferences(path) if path else Preferences()

    def change(self, **changes: object) -> None:
        self.current = replace(self.current, **changes)

    async def save(self) -> None:
        if self._path is None:
            return
        async with self._saving:
            try:
                await asyncio.to_thread(save_preferences, self._path, self.current)
            except OSError as error:
                raise ActionFailed(f"This will not be remembered: {self._path}: {error.strerror}") from None
