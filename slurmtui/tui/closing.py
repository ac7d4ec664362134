"""Closing a screen safely. Textual's `dismiss` pops whichever screen is on top, as often as it is called."""

from typing import TypeVar

from textual.await_complete import AwaitComplete
from textual.screen import ModalScreen

Result = TypeVar("Result")


class ClosesOnce(ModalScreen[Result]):
    """The first result counts. A screen that is covered waits its turn."""

    is_dismissed = False
    _leaving_with: tuple[Result | None] | None = None

    def dismiss(self, result: Result | None = None) -> AwaitComplete:
        if not self.is_dismissed:
            self.is_dismissed, self._leaving_with = True, (result,)
            self.on_screen_resume()
        return AwaitComplete()

    def on_screen_resume(self) -> None:
        if self._leaving_with is not None and self.is_attached and self.app.screen is self:
            (result,), self._leaving_with = self._leaving_with, None
            super().dismiss(result)
