"""A hop's settings as asyncssh takes them. It is left to read no file of its own."""

from collections.abc import Sequence

import asyncssh
from asyncssh.encryption import get_default_encryption_algs, get_encryption_algs
from asyncssh.kex import get_default_kex_algs, get_kex_algs
from asyncssh.mac import get_default_mac_algs, get_mac_algs
from asyncssh.public_key import (
    get_certificate_algs,
    get_default_certificate_algs,
    get_default_public_key_algs,
    get_public_key_algs,
)

from slurmtui.remote.ssh.hop import Hop
from slurmtui.remote.ssh.host_keys import HostKeyCheck


def connection_options(
    hop: Hop, host_key_check: HostKeyCheck, client: asyncssh.SSHClient
) -> asyncssh.SSHClientConnectionOptions:
    host_key_algorithms = _usable(
        hop.host_key_algorithms,
        get_certificate_algs() + get_public_key_algs(),
        get_default_certificate_algs() + get_default_public_key_algs(),
    )
    gcm_first = sorted(get_default_encryption_algs(), key=lambda name: b"-gcm" not in name)
    return asyncssh.SSHClientConnectionOptions(
        config=None,
        host=hop.hostname,
        port=hop.port,
        username=hop.user,
        client_factory=lambda: client,
        # Trusts no key, should asyncssh ever check one without asking `host_key_check`.
        known_hosts=([], [], []),
        server_host_key_algs=host_key_check.prefer_known(host_key_algorithms),
        x509_trusted_certs=None,
        x509_trusted_cert_paths=[],
        client_keys=None,
        gss_host=None,
        # To asyncssh, an empty list allows every method.
        preferred_auth=list(hop.methods) or ["none-allowed"],
        login_timeout=0,
        agent_forwarding=hop.forwarded_agent or False,
        encryption_algs=_usable(hop.ciphers, get_encryption_algs(), gcm_first),
        kex_algs=_usable(hop.key_exchanges, get_kex_algs(), get_default_kex_algs()),
        mac_algs=_usable(hop.macs, get_mac_algs(), get_default_mac_algs()),
        compression_algs=["zlib@openssh.com", "zlib", "none"] if hop.compression else ["none"],
        send_env=list(hop.send_env),
        env=list(hop.set_env),
        utf8_decode_errors="replace",
    )


def _usable(wanted: Sequence[str], supported: Sequence[bytes], default: Sequence[bytes]) -> list[str]:
    if not wanted:
        return [name.decode() for name in default]
    return [name for name in wanted if name.encode() in supported]
