"""The client's side of SSH: keys, known_hosts and an ssh_config."""

import re
from collections.abc import Sequence
from pathlib import Path

from tests.sandbox.ports import LOOPBACK
from tests.sandbox.site import Site, write_file
from tests.sandbox.sshd import make_key, with_defaults


class SshFiles:
    def __init__(self, site: Site) -> None:
        folder = site.directory("ssh")
        self.key = make_key(folder / "id_ed25519")
        self.wrong_key = make_key(folder / "wrong_key")
        self.host_key = make_key(folder / "host_key")
        self.known_hosts = write_file(folder / "known_hosts", "")
        self.config = write_file(folder / "config", "")

    def trust(self, port: int) -> None:
        """Record the sandbox's host key for this port."""
        kind, key, _ = self.host_key.with_suffix(".pub").read_text().split()
        with self.known_hosts.open("a") as file:
            file.write(f"[{LOOPBACK}]:{port} {kind} {key}\n")

    def add_host(self, alias: str, port: int, user: str, key: Path, lines: Sequence[str]) -> None:
        defaults = [
            f"HostName {LOOPBACK}",
            f"Port {port}",
            f"User {user}",
            f"IdentityFile {key}",
            "IdentitiesOnly yes",
            f"UserKnownHostsFile {self.known_hosts}",
            "GlobalKnownHostsFile /dev/null",
        ]
        block = "".join(f"  {line}\n" for line in with_defaults(lines, defaults))
        # ssh would prefer an earlier block of the same name, left by an earlier test.
        others = re.sub(rf"(?m)^Host {re.escape(alias)}\n(  .*\n)*", "", self.config.read_text())
        self._write(f"{others}Host {alias}\n{block}")

    def replace_user(self, old: str, new: str) -> None:
        self._write(self.config.read_text().replace(f"  User {old}\n", f"  User {new}\n"))

    def _write(self, text: str) -> None:
        # A running client must never read half a file.
        write_file(self.config.with_suffix(".new"), text).replace(self.config)
