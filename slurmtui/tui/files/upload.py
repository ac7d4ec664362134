"""The dialog that asks what to upload."""

from textual.app import ComposeResult
from textual.widgets import Input

from slurmtui.model.transfer import TransferRequest
from slurmtui.services.cluster import Cluster
from slurmtui.services.local import current_folder
from slurmtui.services.transfers.requests import upload_request
from slurmtui.tui.dialogs.dialog import field
from slurmtui.tui.dialogs.questions import Ask
from slurmtui.tui.widgets.inputs import Choice

_WITHOUT, _WHOLE = "without .git and ignored files", "whole"


class AskUpload(Ask[TransferRequest]):
    """Asks for local paths, and whether folders go whole."""

    DEFAULT_CSS = "AskUpload .field { margin-top: 1; }"
    hints = (("Enter", "Upload"), ("Tab", "Next field"), ("Esc", "Close"))

    def __init__(self, cluster: Cluster, folder: str) -> None:
        async def parse(typed: str) -> TransferRequest:
            skips = self._folders.value == _WITHOUT
            return await upload_request(cluster, typed, here, folder, skips_ignored=skips)

        here = current_folder()
        text = f"Files, folders or patterns on this machine, from {here}\nThey go to {cluster.name}:{folder}"
        super().__init__("Upload", text, parse)
        self._folders = Choice((_WITHOUT, _WHOLE))

    def compose_body(self) -> ComposeResult:
        yield from super().compose_body()
        yield field("Folders go", self._folders)

    async def key_enter(self) -> None:
        if self._folders.has_focus:
            await self.query_one(Input).action_submit()
