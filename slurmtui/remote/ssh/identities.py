"""The keys and certificates that one login offers, in the order in which `ssh` would."""

import asyncio
from collections.abc import Iterator

from asyncssh import SSHKey
from msgspec import Struct

from slurmtui.remote.ssh.compat import Agent, public_blob, sign_with_key
from slurmtui.remote.ssh.hop import Hop
from slurmtui.remote.ssh.key_files import Certificate, KeyFile, KeyFiles, parse_certificate, read_key_files
from slurmtui.remote.ssh.keyring import Keyring
from slurmtui.remote.ssh.person import Person
from slurmtui.remote.ssh.public_key import fingerprint

_SECONDS_FOR_AGENT = 10


class Identity(Struct, frozen=True):
    name: str
    blob: bytes
    """The public key or certificate that the server is shown."""
    signer: KeyFile | bytes
    """A file, or the agent's key."""


class Identities:
    def __init__(self, hop: Hop, keyring: Keyring, person: Person) -> None:
        self.problems: list[str] = []
        self.expired: list[str] = []
        self.locked: str | None = None
        """A key that was passed over because nobody could be asked for its passphrase."""
        self._hop = hop
        self._keyring = keyring
        self._person = person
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
        """Raises ValueError, at which asyncssh goes on to the next key."""
        try:
            if isinstance(identity.signer, bytes):
                assert self._agent
                return await self._agent.sign_with(identity.signer, data, algorithm)
            if key := await self._private_key(identity.signer):
                return await asyncio.to_thread(sign_with_key, key, data, algorithm)
            raise ValueError("it needs its passphrase")
        except ValueError as error:
            self.problems.append(f"The server would take {identity.name}, but it did not sign: {error}.")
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
                self.problems.append(f"{file.path} is only a public key, and no agent holds its other half.")

    def _with_certificates(self, path: str, public: bytes, file: KeyFile) -> list[Identity]:
        certified = [
            Identity(each.name, each.blob, file) for each in self._certificates if each.key == public
        ]
        return [*certified, Identity(path, public, file)]

    def _note_expiry(self, identity: Identity) -> None:
        certificate = parse_certificate(identity.name, identity.blob)
        if certificate and certificate.expiry_notice:
            self.expired.append(certificate.expiry_notice)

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
        if not self._person.may_ask:
            self.locked = file.path
            return None
        return await self._keyring.unlock(file.path, file.encrypted, self._person)
