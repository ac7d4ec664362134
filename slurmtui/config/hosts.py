"""Host addresses as users type them, and the hosts that their ssh config names."""

import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from slurmtui.base.text import decode_file
from slurmtui.errors import UsageError

# `[user@]host[:port]`, as people type it.

# Neither part may begin with a dash or hold shell syntax: both reach `ssh` and its ProxyCommand.
_USER = r"\w[\w.@+\\-]*"
_ADDRESS = re.compile(
    rf"(?:ssh://)?(?:(?P<user>{_USER})@)?"
    r"(?:(?:(?P<name>\w[\w.+-]*)|\[(?P<bracketed>[\w:.%]+)\])(?::(?P<port>[0-9]{1,5}))?"
    r"|(?P<ipv6>[0-9a-fA-F]*:[0-9a-fA-F]*:[0-9a-fA-F:.]*))"
)


class Address(Struct, frozen=True):
    host: str
    user: str | None = None
    port: int | None = None


def parse_address(text: str) -> Address:
    match = _ADDRESS.fullmatch(text.strip())
    port = int(match["port"]) if match and match["port"] else None
    if not match or (port is not None and not 0 < port < 65536):
        raise UsageError(
            f"{text!r} is not an SSH address",
            hint="Give an alias from your ssh config, or [user@]host[:port].",
        )
    return Address(match["name"] or match["bracketed"] or match["ipv6"], match["user"], port)


def is_user_name(text: str) -> bool:
    return re.fullmatch(_USER, text) is not None


# The hosts that the user's ssh config names, to offer as clusters. Only `ssh -G` says what they mean.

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
