"""Reading the ssh config with asyncssh's parser, on a machine that has no `ssh`."""

import os
import socket

from slurmtui.config.hosts import Address
from slurmtui.remote.ssh.compat import read_config
from slurmtui.remote.ssh.config import Settings, local_user

_REPEATED = ("CertificateFile", "IdentityFile", "SendEnv", "SetEnv")
_ALGORITHMS = ("Ciphers", "HostKeyAlgorithms", "KexAlgorithms", "MACs")
_SINGLE = (
    "BindAddress",
    "Compression",
    "ConnectTimeout",
    "ForwardAgent",
    "GlobalKnownHostsFile",
    "HostKeyAlias",
    "Hostname",
    "IdentitiesOnly",
    "IdentityAgent",
    "KbdInteractiveAuthentication",
    "PasswordAuthentication",
    "Port",
    "PreferredAuthentications",
    "ProxyCommand",
    "ProxyJump",
    "PubkeyAuthentication",
    "User",
    "UserKnownHostsFile",
)
_FAMILIES: dict[object, str] = {socket.AF_INET: "inet", socket.AF_INET6: "inet6"}


def read_settings(address: Address, ssh_config: str | None) -> Settings:
    home = os.path.expanduser("~")
    default = os.path.join(home, ".ssh", "config")
    paths = [ssh_config] if ssh_config else [default] if os.path.exists(default) else []
    value_of = read_config(paths, local_user(), address.user, address.host, address.port)
    values = {
        "hostname": [address.host],
        "port": [str(address.port or 22)],
        "user": [address.user or local_user()],
        "addressfamily": [_FAMILIES.get(value_of("AddressFamily"), "any")],
    }
    for keyword in (*_REPEATED, *_ALGORITHMS, *_SINGLE):
        value = value_of(keyword)
        # Changes to a list of algorithms are relative to OpenSSH's, which is not at hand.
        if value == () or (keyword in _ALGORITHMS and str(value).startswith(("+", "-", "^"))):
            continue
        if keyword in _REPEATED and isinstance(value, list):
            values[keyword.lower()] = value
        else:
            values[keyword.lower()] = [_format_value(value)]
    return Settings(address.host, values, home)


def _format_value(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        return " ".join(value) or "none"
    return "none" if value is None else str(value)
