"""Why a host key was not trusted, in words. Each `description` says which key was shown."""

import shlex

from slurmtui.errors import HostKeyNotTrusted
from slurmtui.remote.ssh.failure import LoginFailure
from slurmtui.remote.ssh.hop import Hop
from slurmtui.remote.ssh.known_hosts import entry_name


def recorded_name(hop: Hop) -> str:
    return hop.host_key_alias.lower() if hop.host_key_alias else entry_name(hop.hostname, hop.port)


def describe(hop: Hop, key_type: str, fingerprint: str) -> str:
    return f"{hop.place} shows the {key_type} key\n{fingerprint}"


def revoked(description: str, place: str) -> LoginFailure:
    return LoginFailure(
        HostKeyNotTrusted,
        "The host key of {} is revoked",
        f"{description}\nIt, or the authority that signed it, is revoked at {place}",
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
        "Someone may be posing as the server. If its administrators confirm the new key, "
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
