"""Where one run of the demo keeps its files. Its three processes all go by this."""

from dataclasses import dataclass
from pathlib import Path

CLUSTERS = ("alpha", "beta")
MARK = "SLURMTUI_DEMO"
"""Holds the root folder in the environment of the server and of all that it starts."""


@dataclass(frozen=True)
class Layout:
    root: Path

    @property
    def ssh_config(self) -> Path:
        return self.root / "ssh" / "config"

    @property
    def server_log(self) -> Path:
        return self.root / "server.log"

    def home(self, cluster: str) -> Path:
        return self.root / cluster

    def system_folder(self, cluster: str, kind: str) -> Path:
        """Outside the home, so that downloading the home fetches only what jobs wrote."""
        return self.root / "system" / cluster / kind
