"""The known_hosts file format, public keys in wire form, and why a host key was not trusted."""

import base64
import hashlib
import hmac
import os
import re
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec import Struct

from slurmtui.base.text import decode, encode
from slurmtui.errors import HostKeyNotTrusted
from slurmtui.remote.ssh.config import Hop
from slurmtui.remote.ssh.failures import LoginFailure

CERTIFICATE_SUFFIX = "-cert-v01@openssh.com"
_FIELDS_OF_A_HOST_KEY = {"ssh-ed25519": 1, "ssh-rsa": 2, "ssh-dss": 4} | {
    f"ecdsa-sha2-nistp{bits}": 2 for bits in (256, 384, 521)
}

AUTHORITY = "@cert-authority"
REVOKED = "@revoked"

_LINE = re.compile(rf"\s*(?:({AUTHORITY}|{REVOKED})\s+)?([^\s#@]\S*)\s+(.*)")
_HASHED = "|1|"


def key_type(blob: bytes) -> str:
    """Returns the type of a key or certificate in wire form, which is the form in which they are compared."""
    return blob[4 : 4 + int.from_bytes(blob[:4])].decode("ascii", "replace")


def plain_type(algorithm: str) -> str:
    """Returns the type of the key behind a certificate type or a signature algorithm."""
    name = algorithm.replace(CERTIFICATE_SUFFIX, "@openssh.com" if algorithm.startswith("sk-") else "")
    return "ssh-rsa" if name.startswith("rsa-sha2-") else name


def fingerprint(blob: bytes) -> str:
    return "SHA256:" + base64.b64encode(hashlib.sha256(blob).digest()).decode().rstrip("=")


def format_key(blob: bytes) -> str:
    return f"{key_type(blob)} {base64.b64encode(blob).decode()}"


def parse_key(text: str) -> bytes | None:
    """Returns the plain key in `TYPE BASE64 [COMMENT]`, or None if it is malformed."""
    try:
        declared_type, encoded, *_ = text.split()
        blob = base64.b64decode(encoded, validate=True)
    except ValueError:
        return None
    # A key is a row of fields that each begin with their length. One cut short overshoots.
    end = 0
    while end < len(blob):
        end += 4 + int.from_bytes(blob[end : end + 4])
    return blob if end == len(blob) and key_type(blob) == plain_type(declared_type) else None


def parse_revoked_key(text: str) -> bytes | None:
    """As `parse_key`, but a certificate stands for its key, as it does for OpenSSH."""
    try:
        blob = base64.b64decode(text.split()[1], validate=True)
    except (ValueError, IndexError):
        return None
    name = plain_type(key_type(blob))
    if name == key_type(blob) or name not in _FIELDS_OF_A_HOST_KEY:
        return parse_key(text)
    # The key's fields follow the certificate's type and a nonce.
    ends = [0]
    for _ in range(2 + _FIELDS_OF_A_HOST_KEY[name]):
        ends.append(ends[-1] + 4 + int.from_bytes(blob[ends[-1] : ends[-1] + 4]))
    return len(name).to_bytes(4) + name.encode() + blob[ends[2] : ends[-1]]


class KnownHost(Struct, frozen=True):
    """One entry of a known_hosts file, with its file and line, which asyncssh's reader does not keep."""

    marker: str | None
    key: bytes
    file: str
    line: int

    @property
    def location(self) -> str:
        return f"{self.file}:{self.line}"


def entry_name(hostname: str, port: int) -> str:
    return hostname.lower() if port == 22 else f"[{hostname.lower()}]:{port}"


def read_entries(files: Iterable[str], name: str) -> list[KnownHost]:
    """Returns the entries for this name. Unreadable files and malformed lines are skipped."""
    entries: list[KnownHost] = []
    for file in files:
        try:
            text = decode(Path(file).read_bytes())
        except OSError:
            continue
        entries += parse_entries(text, file, name)
    return entries


def parse_entries(text: str, file: str, name: str) -> Iterator[KnownHost]:
    for number, line in enumerate(text.split("\n"), 1):
        match = _LINE.match(line)
        if not (match and _names_host(match[2], name)):
            continue
        if key := (parse_revoked_key if match[1] == REVOKED else parse_key)(match[3]):
            yield KnownHost(match[1], key, file, number)


def append_entry(file: str, name: str, key: bytes, *, hashed: bool) -> None:
    path = Path(file)
    path.parent.mkdir(mode=0o700, exist_ok=True)
    line = f"{_hash(name, os.urandom(20)) if hashed else name} {format_key(key)}\n"
    is_unfinished = path.exists() and path.read_bytes()[-1:] not in (b"", b"\n")
    with path.open("ab") as stream:
        stream.write(encode("\n" + line if is_unfinished else line))


def matches_pattern(pattern: str, name: str) -> bool:
    # Not fnmatch, to which the brackets of [host]:port are a set of characters.
    if "*" not in pattern and "?" not in pattern:
        return pattern == name
    return re.fullmatch(re.escape(pattern).replace(r"\*", ".*").replace(r"\?", "."), name) is not None


def _names_host(field: str, name: str) -> bool:
    if field.startswith(_HASHED):
        try:
            return field == _hash(name, base64.b64decode(field.split("|")[2]))
        except ValueError:
            return False
    matching = [
        pattern for pattern in field.lower().split(",") if matches_pattern(pattern.removeprefix("!"), name)
    ]
    return bool(matching) and not any(pattern.startswith("!") for pattern in matching)


def _hash(name: str, salt: bytes) -> str:
    digest = hmac.digest(salt, encode(name), "sha1")
    return f"{_HASHED}{base64.b64encode(salt).decode()}|{base64.b64encode(digest).decode()}"


# The failures for a host key that is not trusted. Each `description` says which key was shown.


def recorded_name(hop: Hop) -> str:
    """Returns the name under which known_hosts lists this host."""
    return hop.host_key_alias.lower() if hop.host_key_alias else entry_name(hop.hostname, hop.port)


def describe(hop: Hop, key_type: str, fingerprint: str) -> str:
    return f"{hop.host_and_port} shows the {key_type} key\n{fingerprint}"


def revoked(description: str, location: str) -> LoginFailure:
    return LoginFailure(
        HostKeyNotTrusted,
        "The host key of {} is revoked",
        f"{description}\nIt, or the authority that signed it, is revoked at {location}",
        "Do not log in. Tell the cluster's administrators.",
    )


def forbidden(hop: Hop, description: str) -> LoginFailure:
    return LoginFailure(
        HostKeyNotTrusted,
        "The host key of {} is unknown",
        f"{description}\nStrictHostKeyChecking forbids adding it.",
        f"Add the key that the cluster publishes to known_hosts, as {recorded_name(hop)}.",
    )


def changed(hop: Hop, description: str, file: str, line: int, old_key: str) -> LoginFailure:
    removal = shlex.join(["ssh-keygen", "-R", recorded_name(hop), "-f", file])
    return LoginFailure(
        HostKeyNotTrusted,
        "The host key of {} has changed",
        f"{description}\nbut {file}:{line} holds {old_key}",
        "Someone may be impersonating the server. If its administrators confirm the new key, "
        f"remove the old one: {removal}",
    )


def declined(description: str) -> LoginFailure:
    return LoginFailure(
        HostKeyNotTrusted,
        "The host key of {} was not accepted",
        description,
        "Connect again once you have checked that fingerprint.",
    )


def unchecked(reason: str, hint: str) -> LoginFailure:
    return LoginFailure(HostKeyNotTrusted, "The host key of {} cannot be checked", reason, hint)
