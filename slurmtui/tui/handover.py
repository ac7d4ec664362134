"""Lends the terminal to another program."""

import asyncio
from collections.abc import Awaitable, Callable

from textual.app import SuspendNotSupported
from textual.dom import DOMNode

from slurmtui.errors import ActionFailed


async def with_terminal(node: DOMNode, work: Callable[[], Awaitable[None]]) -> None:
    """Call it from a worker of the app's own, which nothing cancels. Polls and transfers go on meanwhile."""
    app = node.app
    try:
        # The batch keeps polls from painting over the program.
        with app.batch_update(), app.suspend():
            (failure,) = await asyncio.gather(work(), return_exceptions=True)
    except SuspendNotSupported:
        raise ActionFailed("This terminal cannot be handed to another program") from None
    app.screen.refresh(layout=True)
    # Raised only now, since Textual takes the terminal back only when the block ends well.
    if failure:
        raise failure
