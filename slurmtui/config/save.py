"""Adds a cluster to the config file. It only appends, since tomli-w would drop the user's comments."""

import re
import tempfile
from collections.abc import Iterable
from pathlib import Path

import tomli_w
from msgspec.structs import asdict

from slurmtui.base.files import atomic_write
from slurmtui.base.text import decode_file, encoding_of
from slurmtui.config.load import is_cluster_name, load_file
from slurmtui.config.schema import CONFIG_VERSION, ClusterConfig, Schedulers
from slurmtui.config.toml_file import read_table
from slurmtui.errors import ActionFailed, UsageError


def save_cluster(path: Path, name: str, cluster: ClusterConfig, schedulers: Schedulers) -> None:
    """Adds the cluster. The file is replaced atomically by one that is known to load, or left as it was."""
    check_new_name(name, load_file(path, schedulers).clusters)
    exists = path.exists()
    spellings = (key for key in (read_table(path) if exists else ()) if key.lower() == "clusters")
    table = tomli_w.dumps({next(spellings, "clusters"): {name: _settings(cluster)}})
    try:
        data = _appended(path.read_bytes() if exists else b"", table)
        path.parent.mkdir(parents=True, exist_ok=True)
        # Beside a symlink, not its target: that is where the file's relative paths start.
        with tempfile.NamedTemporaryFile(prefix=".slurmtui-", suffix=".toml", dir=path.parent) as candidate:
            Path(candidate.name).write_bytes(data)
            load_file(Path(candidate.name), schedulers)
        with atomic_write(path) as file:
            file.write(data)
    except OSError as error:
        raise ActionFailed(
            f"Cannot write {path}: {error.strerror}", table, "Fix that, or add these lines yourself."
        ) from None
    except UsageError:
        raise UsageError(
            f"{path} would not load with these lines at its end",
            table,
            "Give each cluster there a [clusters.NAME] heading, in place of clusters = {...}.",
        ) from None


def check_new_name(name: str, taken: Iterable[str]) -> None:
    if not is_cluster_name(name):
        raise UsageError(f"{name!r} is not a usable name", hint="Use letters, digits, dots and dashes.")
    if name.lower() in map(str.lower, taken):
        raise UsageError(f"There is already a cluster named {name}", hint="Choose another name.")


def without_a_scheduler(name: str, host: str | None) -> str:
    """Returns advice that ends in the config's lines for running jobs as plain processes."""
    settings = _settings(ClusterConfig(host=host, scheduler="process"))
    table = tomli_w.dumps({"clusters": {name if is_cluster_name(name) else "machine": settings}})
    where = "there" if host else "here"
    return f"To run jobs {where} with no scheduler, use this in the config:\n{table}".strip()


def _settings(cluster: ClusterConfig) -> dict[str, object]:
    defaults = asdict(ClusterConfig())
    return {
        key: value for key, value in asdict(cluster).items() if value != defaults[key] or key == "scheduler"
    }


def _appended(data: bytes, table: str) -> bytes:
    text, encoding = decode_file(data), encoding_of(data)
    line_end = re.search(r"\r\n?|\n", text)
    if not text:
        lead = tomli_w.dumps({"version": CONFIG_VERSION})
    else:
        lead = "" if text.endswith(("\r", "\n")) else "\n"
    return data + f"{lead}\n{table}".replace("\n", line_end[0] if line_end else "\n").encode(encoding)
