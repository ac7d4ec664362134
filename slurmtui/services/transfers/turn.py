"""How much a transfer asks for at once."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

_SECONDS = 1.5
_SMALLEST = 256 << 10
_FASTEST_GROWTH = 8


class Turn:
    """What the link carries in a second or two. Where a server allows one session, polls run in between."""

    def __init__(self) -> None:
        self.size = 2 << 20

    @contextmanager
    def timing(self, size: int) -> Iterator[None]:
        began = time.monotonic()
        yield
        # The time of a small piece is mostly the round trip.
        if size >= self.size // 2:
            fitting = size * _SECONDS / max(time.monotonic() - began, 1e-3)
            self.size = max(_SMALLEST, int(min(fitting, self.size * _FASTEST_GROWTH)))
