"""Whether a server is the one that it claims to be, by OpenSSH's rules."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from asyncssh import KeyImportError, SSHKey

from slurmtui.base.text import decode
from slurmtui.model.question import AnswerKind
from slurmtui.remote.ssh import known_hosts
from slurmtui.remote.ssh.compat import DecodedCertificate, decode_key, public_blob
from slurmtui.remote.ssh.config import Hop
from slurmtui.remote.ssh.failures import LoginFailure
from slurmtui.remote.ssh.known_hosts import (
    AUTHORITY,
    CERTIFICATE_SUFFIX,
    REVOKED,
    KnownHost,
    append_entry,
    fingerprint,
    key_type,
    matches_pattern,
    parse_revoked_key,
    plain_type,
    read_entries,
    recorded_name,
)
from slurmtui.remote.ssh.prompts import LoginPrompts, login_needed


class UnknownHostKey(Exception):
    """The key is not in known_hosts. This ends the handshake, which cannot wait for the user's answer."""

    def __init__(self, key: bytes, description: str) -> None:
        super().__init__(description)
        self.key = key
        self.description = description


class HostKeyCheck:
    """Checks the host key of one connection against known_hosts. Its constructor reads files."""

    def __init__(self, hop: Hop, accepted: frozenset[bytes]) -> None:
        self.new_key: bytes | None = None
        """A key that the ssh config lets in without a question, to be recorded."""
        self._hop = hop
        self._accepted = accepted
        self._verified: bytes | None = None
        self._name = recorded_name(hop)
        self._bare_name = (hop.host_key_alias or hop.hostname).lower()
        files = (*hop.user_known_hosts, *hop.global_known_hosts)
        self._exact = read_entries(files, self._name)
        # As in OpenSSH, an entry without the port can vouch for a key, but not contradict one.
        portless = read_entries(files, self._bare_name) if self._bare_name != self._name else []
        self._entries = [*self._exact, *portless, *_read_revoked(hop.revoked_host_keys)]

    def prefer_known(self, algorithms: Sequence[str]) -> list[str]:
        """Returns the algorithms with those of known keys first, so that the server shows a known key."""

        def is_known(algorithm: str, entries: list[KnownHost]) -> bool:
            return any(
                algorithm.endswith(CERTIFICATE_SUFFIX)
                if entry.marker == AUTHORITY
                else entry.marker is None and key_type(entry.key) == plain_type(algorithm)
                for entry in entries
            )

        return sorted(
            algorithms, key=lambda name: (not is_known(name, self._exact), not is_known(name, self._entries))
        )

    def verify(self, blob: bytes) -> SSHKey:
        """Returns the key that must have signed the handshake, or raises if it is not trusted."""
        is_certificate = key_type(blob).endswith(CERTIFICATE_SUFFIX)
        try:
            certificate = DecodedCertificate(blob) if is_certificate else None
            key = certificate.key if certificate else decode_key(blob)
        except KeyImportError as error:
            reason = f"{self._hop.host_and_port} shows a key or certificate that cannot be used: {error}."
            raise known_hosts.unchecked(reason, "Tell the cluster's administrators.") from None
        # Session keys are renewed now and then, by when a certificate may have run out.
        if (public := public_blob(key)) != self._verified:
            self._require_trusted(public, certificate)
            self._verified = public
        return key

    def _require_trusted(self, key: bytes, certificate: DecodedCertificate | None) -> None:
        description = known_hosts.describe(self._hop, key_type(key), fingerprint(key))
        authority = certificate.authority if certificate else None
        if revoked := self._find(REVOKED, key) or self._find(REVOKED, authority):
            raise known_hosts.revoked(description, revoked.location)
        if certificate and self._find(AUTHORITY, authority):
            if not (problem := self._certificate_problem(certificate)):
                return
            description += f"\nIts certificate is not accepted: {problem}."
        if self._find(None, key):
            return
        if recorded := [entry for entry in self._exact if entry.marker is None]:
            raise self._changed(description, key, recorded)
        if self._hop.new_host_keys == "refuse":
            raise known_hosts.forbidden(self._hop, description)
        if self._hop.new_host_keys == "accept":
            self.new_key = key
        elif key not in self._accepted:
            raise UnknownHostKey(key, description)

    def _find(self, marker: str | None, key: bytes | None) -> KnownHost | None:
        return next((entry for entry in self._entries if (entry.marker, entry.key) == (marker, key)), None)

    def _certificate_problem(self, certificate: DecodedCertificate) -> str | None:
        """Returns why it is not valid, if so. asyncssh's rules for principals vary, and are not OpenSSH's."""
        principals, allowed = certificate.principals, self._hop.ca_signature_algorithms
        # The signature comes last, after the authority's key and its own length.
        signed_with = key_type(certificate.blob.rpartition(certificate.authority)[2][4:])
        if not principals:
            return "it names no host"
        try:
            certificate.validate_for_hosts()
        except ValueError as error:
            return str(error).lower()
        if not any(matches_pattern(principal, self._bare_name) for principal in principals):
            return f"it is for {', '.join(principals)}, not {self._bare_name}"
        if signed_with not in allowed if allowed else signed_with in ("ssh-rsa", "ssh-dss"):
            return f"it is signed with {signed_with}, which CASignatureAlgorithms does not allow"
        return None

    def _changed(self, description: str, key: bytes, recorded: list[KnownHost]) -> LoginFailure:
        old = next((entry for entry in recorded if key_type(entry.key) == key_type(key)), recorded[-1])
        old_key = f"the {key_type(old.key)} key\n{fingerprint(old.key)}"
        return known_hosts.changed(self._hop, description, old.file, old.line, old_key)


class HostKeys:
    """Asks about unknown keys and records them. They count for this run even if no file takes them."""

    def __init__(self) -> None:
        self._accepted: defaultdict[str, frozenset[bytes]] = defaultdict(frozenset)
        self._asking: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def check_for(self, hop: Hop) -> HostKeyCheck:
        return await asyncio.to_thread(HostKeyCheck, hop, self._accepted[recorded_name(hop)])

    async def confirm(self, hop: Hop, unknown: UnknownHostKey, prompts: LoginPrompts) -> None:
        if not prompts.may_ask:
            raise login_needed(f"{unknown.description}\nThat key is not in known_hosts.")
        async with self._asking[recorded_name(hop)]:
            if unknown.key in self._accepted[recorded_name(hop)]:
                return
            # The question names the host already.
            text = (
                f"Its {key_type(unknown.key)} host key is not in known_hosts:\n{fingerprint(unknown.key)}\n"
                "Compare it with the one that the cluster publishes."
            )
            if await prompts.ask("Trust this host key?", AnswerKind.YES_OR_NO, text) != "yes":
                raise known_hosts.declined(unknown.description)
            await self.record(hop, unknown.key)

    async def record(self, hop: Hop, key: bytes) -> None:
        name = recorded_name(hop)
        self._accepted[name] |= {key}
        if hop.user_known_hosts:
            with suppress(OSError):
                await asyncio.to_thread(
                    append_entry, hop.user_known_hosts[0], name, key, hashed=hop.hash_known_hosts
                )


def _read_revoked(file: str | None) -> list[KnownHost]:
    """Returns the keys in RevokedHostKeys. Raises if that cannot be read, as it might name any key."""
    if not file:
        return []
    try:
        text = decode(Path(file).read_bytes())
        problem = "it is a binary revocation list" if text.startswith("SSHKRL") else None
    except OSError as error:
        problem = str(error.strerror)
    if problem:
        raise known_hosts.unchecked(
            f"RevokedHostKeys {file} cannot be read: {problem}.",
            "Name a file that has one public key per line.",
        )
    keys = enumerate(map(parse_revoked_key, text.split("\n")), 1)
    return [KnownHost(REVOKED, key, file, number) for number, key in keys if key]
