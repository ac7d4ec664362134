"""The user's private keys and certificates on disk."""

import time
from pathlib import Path

import asyncssh
from asyncssh import SSHKey
from msgspec import Struct

from slurmtui.remote.ssh.compat import DecodedCertificate, public_blob
from slurmtui.remote.ssh.hop import Hop


class KeyFile(Struct, frozen=True):
    path: str
    public: bytes | None
    """None for an encrypted key in an old format that has no `.pub` beside it."""
    private: SSHKey | None = None
    encrypted: bytes | None = None

    @property
    def can_sign(self) -> bool:
        return bool(self.private or self.encrypted)


class Certificate(Struct, frozen=True):
    name: str
    blob: bytes
    key: bytes
    expired_at: float | None

    @property
    def expiry_notice(self) -> str | None:
        if self.expired_at is None:
            return None
        when = time.strftime("%Y-%m-%d %H:%M", time.localtime(self.expired_at))
        return f"The certificate {self.name} expired on {when}."


class KeyFiles(Struct, frozen=True):
    keys: list[KeyFile]
    certificates: list[Certificate]
    problems: list[str]


def read_key_files(hop: Hop) -> KeyFiles:
    files = KeyFiles([], [], [])
    for path in hop.identity_files:
        try:
            files.keys.append(_read_key(path))
        except (OSError, ValueError) as error:
            if not (hop.identity_files_are_defaults and isinstance(error, FileNotFoundError)):
                files.problems.append(_problem(path, error))
    # An IdentityFile may also name the certificate itself.
    beside_keys = [path if path.endswith("-cert.pub") else f"{path}-cert.pub" for path in hop.identity_files]
    for path in dict.fromkeys([*hop.certificate_files, *beside_keys]):
        try:
            blob = public_blob(asyncssh.read_certificate(path))
        except (OSError, ValueError) as error:
            if path in hop.certificate_files or not isinstance(error, FileNotFoundError):
                files.problems.append(_problem(path, error))
        else:
            if certificate := parse_certificate(path, blob):
                files.certificates.append(certificate)
    return files


def parse_certificate(name: str, blob: bytes) -> Certificate | None:
    try:
        certificate = DecodedCertificate(blob)
    except ValueError:
        return None
    end = certificate.valid_before
    return Certificate(name, blob, public_blob(certificate.key), end if end <= time.time() else None)


def _read_key(path: str) -> KeyFile:
    path = path.removesuffix("-cert.pub")
    try:
        data = Path(path).read_bytes()
    except FileNotFoundError:
        # The public half alone picks a key out of the agent.
        if public := _public_half(f"{path}.pub"):
            return KeyFile(path, public)
        raise
    try:
        private = asyncssh.import_private_key(data)
    except ValueError as error:
        # The key's own copy comes first, as a `.pub` may be left over from an earlier key.
        public = _public_half(path) or _public_half(f"{path}.pub")
        if str(error).startswith("Passphrase"):
            return KeyFile(path, public, encrypted=data)
        if public:
            return KeyFile(path, public)
        raise
    return KeyFile(path, public_blob(private), private)


def _public_half(path: str) -> bytes | None:
    try:
        return public_blob(asyncssh.read_public_key(path))
    except (OSError, ValueError):
        return None


def _problem(path: str, error: Exception) -> str:
    return f"{path} cannot be used: {error.strerror if isinstance(error, OSError) else error}."
