"""Chooses where a submit's results go when `[results] to` names a folder, which other runs may name too."""

import asyncio
import os
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from slurmtui.base.files import atomic_write
from slurmtui.model.run import Part, PullState, SubmitState, job_folder
from slurmtui.store.runs import RunStore

RESULTS_MARKER = ".slurmtui-results"
"""The file that holds the tag of the run whose results a folder has. `[code]` leaves such a folder out."""

_PENDING = (PullState.TO_PULL, PullState.TO_PULL_BY_HANDLE)


async def take_folder(store: RunStore, part: Part, to: str) -> bool:
    """Takes the folder for the part's submit. Returns False if it has, or will have, another's results."""
    async with store.claims.holding(f"take {os.path.realpath(to)}"):
        owner, is_empty = await asyncio.to_thread(_look_in, Path(to))
        earlier = [other for other in await store.parts_pulled_to(to) if other.submit != part.submit]
        # The owner may have taken it a moment ago, and not have recorded that yet.
        owners = (await store.parts_of(owner) or ()) if owner else ()
        is_awaited = any(
            other.pull in _PENDING and other.submit != part.submit and other.sent is not SubmitState.NEVER
            for other in (*earlier, *(each for each in owners if not each.destination))
        )
        if is_awaited or (not is_empty and (owner or earlier)):
            return False
        # Their results have been deleted, and the next must not be taken for theirs.
        firsts = {other.run: other for other in reversed(earlier)}
        await store.save(*(_moved(other, firsts[other.run], to) for other in earlier))
        await asyncio.to_thread(_mark, Path(to), part.run)
    return True


def _moved(part: Part, first: Part, to: str) -> Part:
    return replace(part, destination=f"{job_folder(to, first.cluster, first.job_id)}-{first.submit}")


def _look_in(folder: Path) -> tuple[str, bool]:
    """Returns the tag in the folder's marker, if any, and whether it holds nothing else."""
    owner, is_empty = "", not os.path.lexists(folder)
    with suppress(OSError):
        is_empty = set(os.listdir(folder)) <= {RESULTS_MARKER, ".DS_Store"}
        owner = (folder / RESULTS_MARKER).read_text(errors="replace")[:200].strip()
    return owner, is_empty


def _mark(folder: Path, run: str) -> None:
    # The job exists by now, and the pull reports a folder that cannot be written.
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        with atomic_write(folder / RESULTS_MARKER, mode=0o666) as file:
            file.write(f"{run}\n".encode())
