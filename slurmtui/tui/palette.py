"""Finds any action by name."""

from textual import on
from textual.command import CommandPalette
from textual.message import Message
from textual.widgets import Input, OptionList

from slurmtui.tui.dialogs.dialog import ClosesOnce


class Palette(CommandPalette, ClosesOnce[None]):
    @on(OptionList.OptionSelected)
    @on(Input.Submitted)
    def _act_once(self, event: Message) -> None:
        """A double click or a second Enter chooses again before the palette has gone."""
        if self.is_dismissed:
            event.stop().prevent_default()
