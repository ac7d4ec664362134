"""Many small requests, a bounded number at a time."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

_Item = TypeVar("_Item")
_Outcome = TypeVar("_Outcome")


async def map_concurrently(
    action: Callable[[_Item], Awaitable[_Outcome]], items: Sequence[_Item], width: int
) -> list[_Outcome]:
    """Keeps the order. The first failure ends the rest, and is raised as it is rather than in a group."""
    outcomes: dict[int, _Outcome] = {}
    waiting = enumerate(items)

    async def work() -> None:
        for index, item in waiting:
            outcomes[index] = await action(item)

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(min(width, len(items))):
                group.create_task(work())
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    return [outcomes[index] for index in range(len(items))]
