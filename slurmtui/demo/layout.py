"""Where one run of the demo keeps its files. Its three processes all go by this."""

from dataclasses import dataclass
from pathlib import Path

CLUSTERS = ("alpha", "beta")
MARK = "SLURMTUI_DEMO"
"""The environment variable that holds the root folder, in the server and in all that it starts."""


@dataclass(frozen=True)
class Layout:
    """The paths under the root folder of one demo."""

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
        """Returns an XDG or temp folder. It is outside the home, so downloading that gets only job files."""
        return self.root / "system" / cluster / kind
