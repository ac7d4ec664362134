"""Host addresses as users type them, and the hosts that their ssh config names."""

import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from slurmtui.base.text import decode_file
from slurmtui.errors import UsageError

# Neither part may begin with a dash or hold shell syntax: both reach `ssh` and its ProxyCommand.
_USER = r"\w[\w.@+\\-]*"
_ADDRESS = re.compile(
    rf"(?:ssh://)?(?:(?P<user>{_USER})@)?"
    r"(?:(?:(?P<name>\w[\w.+-]*)|\[(?P<bracketed>[\w:.%]+)\])(?::(?P<port>[0-9]{1,5}))?"
    r"|(?P<ipv6>[0-9a-fA-F]*:[0-9a-fA-F]*:[0-9a-fA-F:.]*))"
)

_SETTING = re.compile(r"\s*(\w+)(?:\s*=\s*|\s+)(.*)")
_WORD = re.compile(r"""#.*|"([^"]*)"|'([^']*)'|(\S+)""")


class Address(Struct, frozen=True):
    """An SSH address: `[user@]host[:port]`."""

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


JOB_KEY_ALIAS = "slurmtui-job"
"""The HostKeyAlias of our own entries, which lead into jobs and are no clusters."""


class SshHost(Struct, frozen=True):
    """A host in the user's ssh config, to suggest as a cluster. Only `ssh -G` says what it resolves to."""

    alias: str
    hostname: str = ""
    """The HostName as written in its own block."""


def read_ssh_hosts() -> list[SshHost]:
    """Returns the hosts in file order. What cannot be read is skipped, since a host can always be typed."""
    folder = Path(os.path.expanduser("~/.ssh"))
    hostnames: dict[str, str] = {}
    block: list[str] = []
    for keyword, arguments in _settings(folder / "config", folder, set()):
        if keyword in ("host", "match"):
            block = [argument for argument in arguments if keyword == "host" and _is_alias(argument)]
            hostnames |= {alias: hostnames.get(alias, "") for alias in block}
        elif keyword == "hostname" and arguments:
            hostnames |= {alias: hostnames[alias] or arguments[0].replace("%h", alias) for alias in block}
        elif keyword == "hostkeyalias" and arguments == [JOB_KEY_ALIAS]:
            hostnames = {alias: name for alias, name in hostnames.items() if alias not in block}
            block = []
    return [SshHost(alias, hostname) for alias, hostname in hostnames.items()]


def _settings(file: Path, folder: Path, seen: set[str]) -> Iterator[tuple[str, list[str]]]:
    if (real := os.path.realpath(file)) in seen:
        return
    seen.add(real)
    block_header: tuple[str, list[str]] = ("match", [])
    for line in _lines(real):
        if not (setting := _SETTING.match(line)):
            continue
        keyword = setting[1].lower()
        arguments = [argument for groups in _WORD.findall(setting[2]) if (argument := "".join(groups))]
        if keyword in ("host", "match"):
            block_header = (keyword, arguments)
        if keyword != "include":
            yield keyword, arguments
            continue
        for pattern in arguments:
            for name in sorted(glob.glob(os.path.expanduser(pattern), root_dir=folder)):
                yield from _settings(folder / name, folder, seen)
        # The block that held the Include goes on after it.
        yield block_header


def _lines(file: str) -> list[str]:
    try:
        data = Path(file).read_bytes() if os.path.isfile(file) else b""
    except OSError:
        return []
    return decode_file(data, "replace").replace("\0", "").splitlines()


def _is_alias(word: str) -> bool:
    """Whether the word is a plain host name: not a pattern, and with no user or port."""
    try:
        return parse_address(word) == Address(word)
    except UsageError:
        return False
