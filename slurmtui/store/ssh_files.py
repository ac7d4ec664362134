"""The files with which ssh gets into jobs: two keys of our own, and an entry for each job."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from slurmtui.base.files import atomic_write
from slurmtui.base.text import encode
from slurmtui.config.hosts import JOB_KEY_ALIAS
from slurmtui.errors import ActionFailed
from slurmtui.store.claims import Claims

VERSION = 1
_ENTRIES_LAST = 90 * 86400


class SshFiles:
    """The folder of keys and entries. The keys are made when they are first needed."""

    def __init__(self, state_folder: Path) -> None:
        self.state_folder = state_folder
        self._folder = state_folder / f"ssh-{VERSION}"
        self.user_key = self._folder / "key"
        self.known_hosts = self._folder / "known_hosts"
        self.entries = self._folder / "hosts"
        self._public_key = self._folder / "key.pub"
        self._host_key = self._folder / "host_key"

    async def keys_for_sshd(self) -> bytes:
        """Returns a line with the user's public key, then the host's private key, then an empty line."""
        # An editor opens several connections at once.
        async with Claims(self.state_folder).holding("ssh keys"):
            return await asyncio.to_thread(self._read_or_make_keys)

    def save_entry(self, host: str, text: str) -> None:
        """Writes one host's entry, and removes those that are long out of date. Blocks."""
        with self._reporting():
            self.entries.mkdir(mode=0o700, exist_ok=True)
            _write(self.entries / host, encode(text))
        with suppress(OSError):
            for entry in self.entries.iterdir():
                if entry.stat().st_mtime < time.time() - _ENTRIES_LAST:
                    entry.unlink()

    def _read_or_make_keys(self) -> bytes:
        paths = (self.user_key, self._public_key, self._host_key, self.known_hosts)
        with self._reporting():
            if not all(path.exists() and path.stat().st_size for path in paths):
                self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                # All go first, so that an interruption never leaves a mix of old and new.
                for path in paths:
                    path.unlink(missing_ok=True)
                (user, user_public), (host, host_public) = _new_key(), _new_key()
                known = b"%s %s" % (JOB_KEY_ALIAS.encode(), host_public)
                for path, content in zip(paths, (user, user_public, host, known), strict=True):
                    _write(path, content)
            return b"%s\n%s\n\n" % (
                self._public_key.read_bytes().strip(),
                self._host_key.read_bytes().strip(),
            )

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ActionFailed(
                f"Cannot keep ssh's files in {self._folder}",
                error.strerror or str(error),
                "Check that folder's space and permissions, or set XDG_STATE_HOME to another.",
            ) from None


def _write(path: Path, content: bytes) -> None:
    with atomic_write(path) as file:
        file.write(content)


def _new_key() -> tuple[bytes, bytes]:
    """Returns a private key and its public key, as OpenSSH writes them."""
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
    from cryptography.hazmat.primitives.serialization import (
        Encoding,
        NoEncryption,
        PrivateFormat,
        PublicFormat,
    )

    key = Ed25519PrivateKey.generate()
    return (
        key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()),
        key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH) + b"\n",
    )
