"""A way to reach the person."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass

from slurmtui.base.backoff import backoff
from slurmtui.errors import ActionFailed
from slurmtui.model.notification import Notice

TOAST = "toast"


class TryLater(ActionFailed):
    """The notice has not arrived, and another try may work."""

    def __init__(self, title: str, hint: str = "", after: float | None = None) -> None:
        super().__init__(title, hint=hint)
        self.after = after
        """The seconds that the receiver asked for."""

    def pause(self, failures: int) -> float:
        return max(1, self.after) if self.after is not None else backoff(failures, 1, 300)


class Unconfirmed(TryLater):
    """The notice may have arrived, so it is sent again only a few times."""


@dataclass(frozen=True)
class Channel:
    name: str
    events: Collection[str]
    send: Callable[[Notice], Awaitable[None]]
    """Raises `ActionFailed`."""
    most_singly: int | None = None
    """More notices than this at once go as one digest."""
    spacing: float = 0
    """The least seconds between two."""
    bundle: Callable[[Sequence[Notice]], Sequence[Notice]] | None = None
    """Its own way to make few of many."""
    log_text: bool = True
    """Whether it may be given text from a log."""
    ready: asyncio.Event | None = None
    """While this is not set, its notices stay in the outbox."""
