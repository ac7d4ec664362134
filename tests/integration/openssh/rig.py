"""The SSH rig, with transports chosen as the app chooses them, and masters as a user starts them."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Any

from slurmtui.config.schema import ClusterConfig
from slurmtui.remote.transport import Transport
from slurmtui.remote.transports import Transports
from tests.integration.ssh.rig import Rig
from tests.sandbox import Link, Sandbox, wait_until


class OpenSshRig(Rig):
    def __init__(self, sandbox: Sandbox, folder: Path, runtime: Path) -> None:
        super().__init__(sandbox, folder)
        self.runtime = runtime
        self.transports = Transports(self.prompter)
        self.user_masters: list[subprocess.Popen[bytes]] = []

    def transport(self, name: str, **keys: Any) -> Transport:
        keys = {"transport": "openssh", "ssh_config": str(self.config)} | keys
        return self.transports.create(name, ClusterConfig(**keys))

    def start_user_master(self, alias: str, server: Link | str, *lines: str) -> subprocess.Popen[bytes]:
        self.host(alias, server, "ControlMaster auto", f"ControlPath {self.runtime}/users-%n", *lines)
        argv = ["ssh", "-F", str(self.config), "-oBatchMode=yes", "-oUpdateHostKeys=no", "-N", alias]
        self.user_masters.append(subprocess.Popen(argv, stdin=subprocess.DEVNULL))
        wait_until((self.runtime / f"users-{alias}").exists)
        return self.user_masters[-1]

    def leftovers(self) -> list[object]:
        return [*self.runtime.glob("slurmtui-*"), *self.our_processes()]

    def our_processes(self) -> list[bytes]:
        """The command line and environment of each process that descends from one of our logins."""
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                text = (process / "cmdline").read_bytes() + (process / "environ").read_bytes()
                if os.fsencode(f"{self.runtime}/slurmtui-") in text:
                    found.append(text)
        return found
