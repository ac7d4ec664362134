"""Importing asyncssh, which takes too long for start-up or for the event loop."""

import asyncio
import importlib
import os
import sys
import threading
import warnings
from importlib.util import find_spec
from pathlib import Path

_one_at_a_time = threading.Lock()


async def import_with_asyncssh(module: str) -> None:
    # Not catch_warnings(), which would undo the filters that other threads set meanwhile.
    warnings.filterwarnings("ignore", message="DSA is deprecated", module=r"asyncssh\.")
    await asyncio.to_thread(_import, module)


def _import(module: str) -> None:
    """asyncssh looks for optional libraries, and for each that is absent Python runs gcc and ld."""
    import ctypes.util

    with _one_at_a_time:
        if not find_spec("OpenSSL"):
            # Its X.509 part would load a seventh of the whole, and only then fail for want of pyOpenSSL.
            sys.modules.setdefault("asyncssh.crypto.x509", None)  # type: ignore[arg-type]
        usual = ctypes.util.find_library
        ctypes.util.find_library = lambda name: usual(name) if _may_be_installed(name) else None
        try:
            importlib.import_module(module)
        finally:
            ctypes.util.find_library = usual


def _may_be_installed(library: str) -> bool:
    try:
        return (
            "LD_LIBRARY_PATH" in os.environ
            or f"lib{library}.".encode() in Path("/etc/ld.so.cache").read_bytes()
        )
    except OSError:
        return True
