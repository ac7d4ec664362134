"""The command palette, which finds any action by name."""

from textual import on
from textual.command import CommandPalette
from textual.message import Message
from textual.widgets import Input, OptionList

from slurmtui.tui.dialogs.dialog import ClosesOnce


class Palette(CommandPalette, ClosesOnce[None]):
    """Textual's command palette, made to run its choice only once."""

    @on(OptionList.OptionSelected)
    @on(Input.Submitted)
    def _act_once(self, event: Message) -> None:
        """Ignores a double click or a second Enter, which would choose again before the palette closes."""
        if self.is_dismissed:
            event.stop().prevent_default()
