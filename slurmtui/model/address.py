"""`[user@]host[:port]`, as people type it."""

import re

from msgspec import Struct

from slurmtui.errors import UsageError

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
