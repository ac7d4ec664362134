"""The course and the result of a download."""

from pathlib import Path

from msgspec import Struct

from slurmtui.model.text import counted
from slurmtui.model.units import format_size


class TransferReport(Struct, kw_only=True):
    """Filled in as the transfer goes, so that a front end can show it at any moment."""

    destination: Path
    total_bytes: int = 0
    copied_bytes: int = 0
    copied: int = 0
    unchanged: int = 0
    kept: list[Path] = []
    """Local files that differ from the cluster's, and were left as they were."""
    problems: list[str] = []
    """Data that was left behind."""
    notes: list[str] = []

    @property
    def complete(self) -> bool:
        return not self.kept and not self.problems

    @property
    def summary(self) -> str:
        parts = [f"{counted(self.copied, 'file')} downloaded ({format_size(self.copied_bytes)})"]
        if self.unchanged:
            parts.append(f"{self.unchanged:,} already up to date")
        if self.kept:
            parts.append(f"{counted(len(self.kept), 'local file')} kept")
        if self.problems:
            parts.append(f"{len(self.problems):,} failed")
        return ", ".join(parts)
