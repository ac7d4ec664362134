"""A hop's settings as asyncssh takes them. It is left to read no file of its own."""

from collections.abc import Sequence

import asyncssh

from slurmtui.remote.ssh.compat import CIPHERS, HOST_KEY_ALGORITHMS, KEY_EXCHANGES, MACS, Algorithms
from slurmtui.remote.ssh.hop import Hop
from slurmtui.remote.ssh.host_keys import HostKeyCheck


def connection_options(
    hop: Hop, host_key_check: HostKeyCheck, client: asyncssh.SSHClient
) -> asyncssh.SSHClientConnectionOptions:
    gcm_first = sorted(CIPHERS.default, key=lambda name: b"-gcm" not in name)
    return asyncssh.SSHClientConnectionOptions(
        config=None,
        host=hop.hostname,
        port=hop.port,
        username=hop.user,
        client_factory=lambda: client,
        # Trusts no key, should asyncssh ever check one without asking `host_key_check`.
        known_hosts=([], [], []),
        server_host_key_algs=host_key_check.prefer_known(
            _usable(hop.host_key_algorithms, HOST_KEY_ALGORITHMS)
        ),
        x509_trusted_certs=None,
        x509_trusted_cert_paths=[],
        client_keys=None,
        gss_host=None,
        # To asyncssh, an empty list allows every method.
        preferred_auth=list(hop.methods) or ["none-allowed"],
        login_timeout=0,
        agent_forwarding=hop.forwarded_agent or False,
        encryption_algs=_usable(hop.ciphers, Algorithms(CIPHERS.supported, gcm_first)),
        kex_algs=_usable(hop.key_exchanges, KEY_EXCHANGES),
        mac_algs=_usable(hop.macs, MACS),
        compression_algs=["zlib@openssh.com", "zlib", "none"] if hop.compression else ["none"],
        send_env=list(hop.send_env),
        env=list(hop.set_env),
        utf8_decode_errors="replace",
    )


def _usable(wanted: Sequence[str], algorithms: Algorithms) -> list[str]:
    if not wanted:
        return [name.decode() for name in algorithms.default]
    return [name for name in wanted if name.encode() in algorithms.supported]
