"""Puts an edited file back, unless someone else has changed it."""

import posixpath
import re
import secrets
from contextlib import suppress

from slurmtui.base.units import format_size
from slurmtui.errors import ActionFailed, NotFound, SlurmtuiError
from slurmtui.remote.files.writing import Change, partial_for
from slurmtui.remote.shell import Feed
from slurmtui.services.cluster import Cluster

LARGEST = 16 << 20
_NAMES_A_SHELL = re.compile(rb"#!.*\b(a|ba|da|k|mk|z|c|tc|fi)?sh\d*\b")


class ChangedMeanwhile(ActionFailed):
    """The file no longer holds what was edited."""


async def replace_file(
    cluster: Cluster, path: str, content: bytes, *, expected: bytes, even_in_place: bool = False
) -> None:
    """Changes its content and nothing else. A link stays, and its target is changed.

    A shell reads its script as it goes, so OnlyInPlace is raised where one could misread this file.
    """
    if len(content) > LARGEST:
        raise ActionFailed(f"{path} would be over {format_size(LARGEST)}", hint="Upload it instead.")
    files, changed = cluster.files, ChangedMeanwhile(f"{path} changed on {cluster.name} while you edited it")
    try:
        before = await files.stat(path)
    except NotFound:
        raise changed from None
    writer = await files.writer()
    real = await writer.real_path(path)
    folder, name = posixpath.split(real)
    # Those that a dropped link left behind. Removing one that is in use only makes that write fail.
    ours = partial_for(name, secrets.token_hex())
    left = [each.name for each in await writer.partials(folder, [""])]
    await writer.remove(folder, [each for each in left if each.startswith(ours.rpartition("-")[0])])
    partial = posixpath.join(folder, ours)
    copy = f"slurmtui-saved-{secrets.token_hex(4)}"
    is_script = _NAMES_A_SHELL.match(expected) or any(
        each.endswith((".sh", ".bash")) for each in (path, real)
    )
    may_be_in_place = even_in_place or not is_script or content.startswith(expected)
    change, may_be_damaged = Change(expected, content, posixpath.join(folder, copy), may_be_in_place), False
    try:
        await writer.write(partial, 0, Feed.of(content), 0o600)
        # As late as can be, since nothing locks the file.
        now = await files.read(real, 0, len(expected) + 1)
        if now.data != expected or await files.stat(path) != before:
            raise changed
        may_be_damaged = True
        await writer.save(partial, real, change)
    except SlurmtuiError as error:
        with suppress(SlurmtuiError):
            await writer.remove(folder, [ours])
            may_be_damaged = may_be_damaged and bool(await writer.look(folder, [copy]))
        if may_be_damaged:
            where = f"If {change.copy} is there, it holds all of your version, and the file may not."
            raise ActionFailed(
                f"It is not known whether {path} was saved", f"{error.title}\n{where}"
            ) from None
        raise changed if isinstance(error, NotFound) else error from None
