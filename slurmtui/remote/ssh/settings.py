"""The settings of one host, in the words of `ssh -G`, turned into a Hop."""

import getpass
import hashlib
import os
import re
import socket
from collections.abc import Mapping

from slurmtui.remote.ssh.hop import Hop, NewHostKeys

DEFAULT_CONNECT_TIMEOUT = 15

_METHOD_SWITCHES = {
    "publickey": "pubkeyauthentication",
    "keyboard-interactive": "kbdinteractiveauthentication",
    "password": "passwordauthentication",
}
_NEW_HOST_KEYS: dict[str, NewHostKeys] = {"true": "refuse", "false": "accept", "accept-new": "accept"}
_DEFAULT_IDENTITY_FILES = ("~/.ssh/id_rsa", "~/.ssh/id_ecdsa", "~/.ssh/id_ed25519")
_STOCK_AES_CIPHERS = {
    "aes128-ctr",
    "aes192-ctr",
    "aes256-ctr",
    "aes128-gcm@openssh.com",
    "aes256-gcm@openssh.com",
}


def parse_settings(text: str) -> dict[str, list[str]]:
    values: dict[str, list[str]] = {}
    for line in text.split("\n"):
        keyword, _, value = line.partition(" ")
        if value:
            values.setdefault(keyword.lower(), []).append(value)
    return values


class Settings:
    def __init__(self, alias: str, values: Mapping[str, list[str]], home: str) -> None:
        self._alias = alias
        self._values = values
        self._home = home
        hostname, port, user = (values[keyword][0] for keyword in ("hostname", "port", "user"))
        this_host = socket.gethostname()
        self._tokens = {
            "%": "%",
            "C": hashlib.sha1(os.fsencode(this_host + hostname + port + user)).hexdigest(),
            "d": home,
            "h": hostname,
            "i": str(os.getuid()),
            "j": self._one("proxyjump") or "",
            "k": self._one("hostkeyalias") or alias,
            "L": this_host.partition(".")[0],
            "l": this_host,
            "n": alias,
            "p": port,
            "r": user,
            "u": local_user(),
        }

    @property
    def proxy_jump(self) -> str | None:
        jump = self._one("proxyjump")
        return jump and self._expand(jump)

    def hop(self) -> Hop:
        command, revoked = self._one("proxycommand"), self._one("revokedhostkeys")
        identity_files = self._values.get("identityfile", _DEFAULT_IDENTITY_FILES)
        agent = self._agent(self._values.get("identityagent", ["SSH_AUTH_SOCK"])[0])
        return Hop(
            alias=self._alias,
            hostname=self._tokens["h"],
            port=int(self._tokens["p"]),
            user=self._tokens["r"],
            proxy_command=command and self._expand(command),
            proxy_passes_descriptor=self._is_on("proxyusefdpass"),
            # A master that asks would do so for every command and every keepalive.
            control_path=None if "ask" in (self._one("controlmaster") or "") else self._one("controlpath"),
            address_family=self._one("addressfamily") or "any",
            bind_address=self._one("bindaddress"),
            connect_timeout=float(self._one("connecttimeout") or 0) or DEFAULT_CONNECT_TIMEOUT,
            host_key_alias=self._one("hostkeyalias"),
            user_known_hosts=self._files("userknownhostsfile", "~/.ssh/known_hosts ~/.ssh/known_hosts2"),
            global_known_hosts=self._files("globalknownhostsfile", "/etc/ssh/ssh_known_hosts"),
            revoked_host_keys=revoked and self._path(revoked),
            hash_known_hosts=self._is_on("hashknownhosts"),
            new_host_keys=_NEW_HOST_KEYS.get(self._one("stricthostkeychecking") or "", "ask"),
            methods=self._methods(),
            identity_files=tuple(self._path(file) for file in identity_files if file != "none"),
            identity_files_are_defaults=set(_DEFAULT_IDENTITY_FILES) <= set(identity_files),
            certificate_files=tuple(map(self._path, self._values.get("certificatefile", ()))),
            identities_only=self._is_on("identitiesonly"),
            agent=agent,
            forwarded_agent=self._forwarded_agent(agent),
            ciphers=self._ciphers(),
            key_exchanges=self._names("kexalgorithms"),
            macs=self._names("macs"),
            host_key_algorithms=self._names("hostkeyalgorithms"),
            ca_signature_algorithms=self._names("casignaturealgorithms"),
            compression=self._is_on("compression"),
            send_env=tuple(self._values.get("sendenv", ())),
            set_env=tuple(self._values.get("setenv", ())),
            goes_to_background=self._is_on("forkafterauthentication"),
        )

    def _one(self, keyword: str) -> str | None:
        value = self._values.get(keyword, ["none"])[0]
        return None if value == "none" else value

    def _is_on(self, keyword: str) -> bool:
        return self._one(keyword) in ("yes", "true")

    def _names(self, keyword: str) -> tuple[str, ...]:
        return tuple(name for name in (self._one(keyword) or "").split(",") if name)

    def _methods(self) -> tuple[str, ...]:
        return tuple(
            method
            for method in self._names("preferredauthentications") or _METHOD_SWITCHES
            if method in _METHOD_SWITCHES and self._one(_METHOD_SWITCHES[method]) not in ("no", "false")
        )

    def _ciphers(self) -> tuple[str, ...]:
        """AES-GCM is twice as fast here, so it goes first where the list is OpenSSH's own."""
        ciphers = self._names("ciphers")
        if set(ciphers) >= _STOCK_AES_CIPHERS and ciphers[0].startswith("chacha20"):
            return tuple(sorted(ciphers, key=lambda name: "-gcm" not in name))
        return ciphers

    def _agent(self, value: str) -> str | None:
        if value == "SSH_AUTH_SOCK" or re.fullmatch(r"\$\w+", value):
            return os.environ.get(value.removeprefix("$")) or None
        return None if value == "none" else self._path(value)

    def _forwarded_agent(self, agent: str | None) -> str | None:
        value = self._one("forwardagent") or "no"
        return {"no": None, "yes": agent}[value] if value in ("no", "yes") else self._agent(value)

    def _files(self, keyword: str, default: str) -> tuple[str, ...]:
        # `ssh -G` joins these with spaces and quotes nothing, so only a path's start parts them.
        files = re.split(r" (?=[/~]|%d|\$\{)", self._values.get(keyword, [default])[0])
        return tuple(self._path(file) for file in files if file != "none")

    def _path(self, text: str) -> str:
        text = re.sub(r"\$\{(\w+)\}", lambda name: os.environ.get(name[1], name[0]), self._expand(text))
        return self._home + text[1:] if text.startswith("~/") else os.path.expanduser(text)

    def _expand(self, text: str) -> str:
        return re.sub("%(.)", lambda token: self._tokens.get(token[1], token[0]), text)


def local_user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return str(os.getuid())
