"""The tools to compare with, in a virtual environment of their own."""

import subprocess
import sys
import venv
from pathlib import Path

PINS = Path(__file__).with_name("peers.txt")
FOLDER = Path(__file__).parents[1] / ".venv-peers"


def peer_program(name):
    """Installs the peers first, unless they are up to date."""
    stamp = FOLDER / "installed"
    wanted = f"{FOLDER} {sys.base_prefix} {sys.version}\n{PINS.read_text()}"
    if not stamp.exists() or stamp.read_text() != wanted:
        print(f"Installing the peers into {FOLDER.name}.", file=sys.stderr)
        # Without a pip of its own, since stock Debian has no ensurepip.
        venv.create(FOLDER, clear=True, symlinks=True)
        pip = [sys.executable, "-m", "pip", "--python", FOLDER / "bin/python", "--disable-pip-version-check"]
        subprocess.run([*pip, "install", "--quiet", "--requirement", PINS], check=True, stdout=sys.stderr)
        stamp.write_text(wanted)
    return FOLDER / "bin" / name
