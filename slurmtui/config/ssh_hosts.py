"""The hosts that the user's ssh config names, to offer as clusters. Only `ssh -G` says what they mean."""

import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from slurmtui.base.text import decode_file
from slurmtui.errors import UsageError
from slurmtui.model.address import Address, parse_address

_SETTING = re.compile(r"\s*(\w+)(?:\s*=\s*|\s+)(.*)")
_WORD = re.compile(r"""#.*|"([^"]*)"|'([^']*)'|(\S+)""")


class SshHost(Struct, frozen=True):
    alias: str
    hostname: str = ""
    """As written in its own block."""


def read_ssh_hosts() -> list[SshHost]:
    """In the order of the file. What cannot be read is passed over, since a host can always be typed."""
    folder = Path(os.path.expanduser("~/.ssh"))
    hostnames: dict[str, str] = {}
    block: list[str] = []
    for keyword, words in _settings(folder / "config", folder, set()):
        if keyword in ("host", "match"):
            block = [word for word in words if keyword == "host" and _is_alias(word)]
            hostnames |= {alias: hostnames.get(alias, "") for alias in block}
        elif keyword == "hostname" and words:
            hostnames |= {alias: hostnames[alias] or words[0].replace("%h", alias) for alias in block}
    return [SshHost(alias, hostname) for alias, hostname in hostnames.items()]


def _settings(file: Path, folder: Path, seen: set[str]) -> Iterator[tuple[str, list[str]]]:
    if (real := os.path.realpath(file)) in seen:
        return
    seen.add(real)
    opening: tuple[str, list[str]] = ("match", [])
    for line in _lines(real):
        if not (setting := _SETTING.match(line)):
            continue
        keyword = setting[1].lower()
        words = [word for groups in _WORD.findall(setting[2]) if (word := "".join(groups))]
        if keyword in ("host", "match"):
            opening = (keyword, words)
        if keyword != "include":
            yield keyword, words
            continue
        for pattern in words:
            for name in sorted(glob.glob(os.path.expanduser(pattern), root_dir=folder)):
                yield from _settings(folder / name, folder, seen)
        # The block that held the Include goes on after it.
        yield opening


def _lines(file: str) -> list[str]:
    try:
        data = Path(file).read_bytes() if os.path.isfile(file) else b""
    except OSError:
        return []
    return decode_file(data, "replace").replace("\0", "").splitlines()


def _is_alias(word: str) -> bool:
    """Not a pattern, and not a word that would be read as having a user or a port."""
    try:
        return parse_address(word) == Address(word)
    except UsageError:
        return False
