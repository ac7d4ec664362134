"""Importing asyncssh, which takes too long for start-up or for the event loop."""

import asyncio
import importlib
import warnings


async def import_with_asyncssh(module: str) -> None:
    # Not catch_warnings(), which would undo the filters that other threads set meanwhile.
    warnings.filterwarnings("ignore", message="DSA is deprecated", module=r"asyncssh\.")
    await asyncio.to_thread(importlib.import_module, module)
