"""Pipes a log to the user's pager, drawn as in the app, and only as fast as the pager reads it."""

import asyncio
import os
from collections.abc import Sequence
from contextlib import suppress

from slurmtui.base.text import printable
from slurmtui.errors import ActionFailed, SlurmtuiError
from slurmtui.remote.files.access import Files
from slurmtui.services.local import NOT_RUN, interrupts_left_to_child
from slurmtui.services.logs.reader import LogReader
from slurmtui.services.logs.screen import PLAIN, LogRow, LogScreen, escape_for

_PIECE_BYTES = 128 << 10


async def page(files: Files, path: str) -> None:
    """Shows the log in the pager until that exits. The caller releases the terminal until then."""
    command = os.environ.get("PAGER", "").strip() or "less"
    in_colour = os.path.basename(command.split()[0]) == "less"
    # Without -F, which many people set, and with which a short log would only flash up.
    environment = os.environ | {"LESS": f"{os.environ.get('LESS', '')} -R -+F"}
    with interrupts_left_to_child():
        pager = await asyncio.create_subprocess_shell(
            f"trap : INT; {command}", stdin=asyncio.subprocess.PIPE, env=environment
        )
        assert pager.stdin
        feeding = asyncio.create_task(_feed(pager.stdin, LogReader(files, path), in_colour))
        try:
            status = await pager.wait()
        finally:
            feeding.cancel()
    if status in NOT_RUN:
        raise ActionFailed(
            f"The pager could not be run: {command}", hint="Set PAGER to one that is installed."
        )


async def _feed(pipe: asyncio.StreamWriter, reader: LogReader, in_colour: bool) -> None:
    screen = LogScreen()
    ending = ""
    with suppress(ConnectionError):
        try:
            while (chunk := await reader.read(_PIECE_BYTES)).data and not chunk.restart:
                screen.feed(chunk.data)
                pipe.write(_text(screen.drop_before(len(screen.rows)), in_colour))
                await pipe.drain()
                if not chunk.behind:
                    break
            ending = f"\n[The log was {chunk.restart} here]" if chunk.restart else ""
        except SlurmtuiError as error:
            ending = f"\n[Not the end of the log: {printable(error.title)}]"
        pipe.write(_text(screen.rows[: screen.height], in_colour) + f"{ending}\n".encode())
    pipe.close()


def _text(rows: Sequence[LogRow], in_colour: bool) -> bytes:
    parts = []
    for row in rows:
        parts.append("\n" if row.offset and not row.continues else "")
        parts += (
            f"{escape_for(style)}{text}\x1b[0m" if in_colour and style != PLAIN else text
            for text, style in row.runs
        )
    return "".join(parts).encode()
