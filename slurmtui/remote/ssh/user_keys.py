"""The user's private keys and certificates: read from disk or the agent, unlocked, and offered."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import asyncssh
from asyncssh import SSHKey
from msgspec import Struct

from slurmtui.base.text import encode
from slurmtui.errors import LoginRefused
from slurmtui.remote.ssh.compat import Agent, DecodedCertificate, public_blob, sign_with_key
from slurmtui.remote.ssh.config import Hop
from slurmtui.remote.ssh.failures import LoginFailure
from slurmtui.remote.ssh.known_hosts import fingerprint
from slurmtui.remote.ssh.prompts import LoginPrompts

_TRIES = 3

_SECONDS_FOR_AGENT = 10


class KeyFile(Struct, frozen=True):
    """An identity file, with whichever of its public, private and encrypted forms could be read."""

    path: str
    public: bytes | None
    """None for an encrypted key in an old format that has no `.pub` beside it."""
    private: SSHKey | None = None
    encrypted: bytes | None = None

    @property
    def can_sign(self) -> bool:
        return bool(self.private or self.encrypted)


class Certificate(Struct, frozen=True):
    """A user certificate, and the public key that it certifies."""

    name: str
    blob: bytes
    key: bytes
    expired_at: float | None

    @property
    def expiry_warning(self) -> str | None:
        if self.expired_at is None:
            return None
        when = time.strftime("%Y-%m-%d %H:%M", time.localtime(self.expired_at))
        return f"The certificate {self.name} expired on {when}."


class KeyFiles(Struct, frozen=True):
    """The keys and certificates on disk for one host, and why any could not be read."""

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


class Keyring:
    """The keys that the user has unlocked, held in memory so that a reconnect needs no passphrase."""

    def __init__(self) -> None:
        # By the file's content, so that a key which was replaced is not mistaken for the old one.
        self._unlocked: dict[bytes, SSHKey] = {}
        self._unlocking: defaultdict[bytes, asyncio.Lock] = defaultdict(asyncio.Lock)

    def get(self, encrypted: bytes) -> SSHKey | None:
        return self._unlocked.get(encrypted)

    async def unlock(self, path: str, encrypted: bytes, prompts: LoginPrompts) -> SSHKey:
        async with self._unlocking[encrypted]:
            if encrypted not in self._unlocked:
                self._unlocked[encrypted] = await _ask_and_decrypt(path, encrypted, prompts)
            return self._unlocked[encrypted]


async def _ask_and_decrypt(path: str, encrypted: bytes, prompts: LoginPrompts) -> SSHKey:
    instructions = last_error = ""
    for _ in range(_TRIES):
        passphrase = encode(await prompts.ask(f"Passphrase for {path}:", instructions=instructions))
        try:
            return await asyncio.to_thread(asyncssh.import_private_key, encrypted, passphrase)
        except ValueError as error:
            instructions, last_error = "That passphrase was wrong.", str(error)
    raise LoginFailure(
        LoginRefused,
        "The key for {} was not unlocked",
        f"{path} was not unlocked in {_TRIES} tries: {last_error}.",
        "Connect again, or load the key into your agent with ssh-add.",
    )


class Identity(Struct, frozen=True):
    """A key or certificate to offer, and what signs for it."""

    name: str
    blob: bytes
    """The public key or certificate that the server is shown."""
    signer: KeyFile | bytes
    """A file, or the agent's key."""


class Identities:
    """The keys and certificates that one login offers, in the order in which `ssh` would."""

    def __init__(self, hop: Hop, keyring: Keyring, prompts: LoginPrompts) -> None:
        self.problems: list[str] = []
        self.expired: list[str] = []
        self.locked: str | None = None
        """A key that was passed over because nobody could be asked for its passphrase."""
        self._hop = hop
        self._keyring = keyring
        self._prompts = prompts
        self._agent = Agent(hop.agent) if hop.agent else None
        self._waiting: list[Identity] = []
        self._unidentified: list[KeyFile] = []
        self._certificates: list[Certificate] = []

    async def load(self) -> None:
        if "publickey" not in self._hop.methods:
            return
        files = await asyncio.to_thread(read_key_files, self._hop)
        self.problems += files.problems
        self._certificates = files.certificates
        self._unidentified = [file for file in files.keys if file.public is None]
        in_order: dict[bytes, Identity] = {}
        for identity in self._arrange(files, await self._agent_keys()):
            in_order.setdefault(identity.blob, identity)
        self._waiting = list(in_order.values())
        for identity in self._waiting:
            self._note_expiry(identity)

    async def next(self) -> Identity | None:
        # The server cannot be asked about a key whose public half is locked away, so those come last.
        while not self._waiting and self._unidentified:
            file = self._unidentified.pop(0)
            if key := await self._private_key(file):
                self._waiting += self._with_certificates(file.path, public_blob(key), file)
        return self._waiting.pop(0) if self._waiting else None

    async def sign(self, identity: Identity, data: bytes, algorithm: bytes) -> bytes:
        """Returns the signature. Raises ValueError, at which asyncssh goes on to the next key."""
        try:
            if isinstance(identity.signer, bytes):
                assert self._agent
                return await self._agent.sign_with(identity.signer, data, algorithm)
            if key := await self._private_key(identity.signer):
                return await asyncio.to_thread(sign_with_key, key, data, algorithm)
            raise ValueError("it needs its passphrase")
        except ValueError as error:
            self.problems.append(f"The server would accept {identity.name}, but it did not sign: {error}.")
            raise

    def close(self) -> None:
        if self._agent:
            self._agent.close()

    def _arrange(self, files: KeyFiles, agent_keys: dict[bytes, str]) -> Iterator[Identity]:
        named = {file.public: file for file in files.keys if file.public}
        named |= {file.public: file for file in files.keys if file.public and file.can_sign}
        for certificate in files.certificates:
            if certificate.key in agent_keys:
                yield Identity(certificate.name, certificate.blob, certificate.key)
        for blob in agent_keys:
            in_agent = parse_certificate("", blob)
            if file := named.get(in_agent.key if in_agent else blob):
                yield Identity(f"{file.path} ({'certificate ' if in_agent else ''}in the agent)", blob, blob)
        if not self._hop.identities_only:
            for blob, comment in agent_keys.items():
                yield Identity(f"{comment or fingerprint(blob)} (in the agent)", blob, blob)
        for public, file in named.items():
            if file.can_sign:
                yield from self._with_certificates(file.path, public, file)
            elif public not in agent_keys:
                self.problems.append(f"{file.path} is only a public key, and no agent has its private key.")

    def _with_certificates(self, path: str, public: bytes, file: KeyFile) -> list[Identity]:
        certified = [
            Identity(certificate.name, certificate.blob, file)
            for certificate in self._certificates
            if certificate.key == public
        ]
        return [*certified, Identity(path, public, file)]

    def _note_expiry(self, identity: Identity) -> None:
        certificate = parse_certificate(identity.name, identity.blob)
        if certificate and certificate.expiry_warning:
            self.expired.append(certificate.expiry_warning)

    async def _agent_keys(self) -> dict[bytes, str]:
        if not self._agent:
            return {}
        try:
            async with asyncio.timeout(_SECONDS_FOR_AGENT):
                keys = await self._agent.get_keys()
        except (ValueError, TimeoutError):
            self.problems.append(f"The agent at {self._hop.agent} does not answer.")
            return {}
        return {public_blob(key): key.get_comment(errors="replace") or "" for key in keys}

    async def _private_key(self, file: KeyFile) -> SSHKey | None:
        if not file.encrypted:
            return file.private
        if key := self._keyring.get(file.encrypted):
            return key
        if not self._prompts.may_ask:
            self.locked = file.path
            return None
        return await self._keyring.unlock(file.path, file.encrypted, self._prompts)
