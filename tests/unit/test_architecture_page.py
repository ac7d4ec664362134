"""The files that docs/architecture.md sends a newcomer to exist."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_every_path_that_it_names_exists():
    paths = re.findall(r"`(\w+/[\w/.]*)`", (ROOT / "docs/architecture.md").read_text())
    assert "remote/reconnect.py" in paths
    assert [
        path for path in paths if not (ROOT / path).exists() and not (ROOT / "slurmtui" / path).exists()
    ] == []
