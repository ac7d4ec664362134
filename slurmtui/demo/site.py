"""The app's side of the demo: starts the janitor and its server, and describes them as a config."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import slurmtui
from slurmtui.config.schema import ClusterConfig, Config
from slurmtui.demo.janitor import clean_up
from slurmtui.demo.layout import CLUSTERS, Layout
from slurmtui.errors import Unreachable
from slurmtui.model.question import Prompter
from slurmtui.services.workspace import Workspace

_NOT_STARTED = "The demo's SSH server did not start"
_WHAT_IT_NEEDS = "It needs room in the temporary folder ($TMPDIR), and a port on 127.0.0.1."


class Site:
    """A running demo: its folders, and the workspace for its clusters."""

    def __init__(self, layout: Layout, downloads: Path) -> None:
        self.layout = layout
        self.downloads = downloads

    def open_workspace(self, prompter: Prompter) -> Workspace:
        clusters = {
            name: ClusterConfig(
                scheduler="process", host=name, ssh_config=str(self.layout.ssh_config), login_shell=False
            )
            for name in CLUSTERS
        }
        config = Config(download_dir=str(self.downloads), clusters=clusters)
        return Workspace(config, self.layout.root / "config.toml", prompter, remember=False)


@contextmanager
def running_site() -> Iterator[Site]:
    """Starts the demo. On exit its processes and files are gone, apart from what was downloaded."""
    with _start_janitor() as janitor:
        assert janitor.stdin and janitor.stdout
        if not (folders := janitor.stdout.readline()):
            raise Unreachable(_NOT_STARTED, hint=_WHAT_IT_NEEDS)
        root, downloads = map(Path, json.loads(folders))
        site = Site(Layout(root), downloads)
        try:
            if not janitor.stdout.readline():
                raise Unreachable(_NOT_STARTED, _last_line(site.layout.server_log), _WHAT_IT_NEEDS)
            yield site
        finally:
            janitor.stdin.close()
            if janitor.wait() != 0:
                clean_up(root, downloads)


def _start_janitor() -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(
            [sys.executable, "-m", "slurmtui.demo.janitor", os.path.realpath(tempfile.gettempdir())],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            # `-m` imports from the current folder, where a user's own random.py may lie.
            cwd=Path(slurmtui.__file__).parents[1],
            # Out of reach of the terminal's signals.
            start_new_session=True,
        )
    except OSError as error:
        raise Unreachable(_NOT_STARTED, str(error), _WHAT_IT_NEEDS) from None


def _last_line(log: Path) -> str:
    try:
        return log.read_text(errors="replace").strip().rpartition("\n")[2]
    except OSError:
        return ""
