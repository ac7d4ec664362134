"""How volumes, secrets and shared memory are written, in the config, a job file or an option."""

import re
from collections.abc import Mapping
from pathlib import Path

from slurmtui.config.toml_file import wrong_key
from slurmtui.model.units import parse_size

HOST_IPC = "host"
VOLUME_FORM = "CLAIM, /path/on/the/node or NFS-SERVER:/path"
SECRET_FORM = "SECRET/KEY"
SHARED_MEMORY_FORM = f'a size such as "8G", or "{HOST_IPC}"'

_OBJECT = r"[a-z0-9][a-z0-9.-]{0,252}"
_PATH = r"/[^\x00-\x1f\x7f]*"


def is_path(text: str) -> bool:
    return re.fullmatch(_PATH, text) is not None


def is_volume(mount: str, source: str) -> bool:
    return is_path(mount) and re.fullmatch(rf"{_OBJECT}|(?:[\w.-]+:)?{_PATH}", source) is not None


def is_secret(variable: str, source: str) -> bool:
    """Without a key, the variable's name is the key."""
    is_variable = re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", variable)
    return bool(is_variable and re.fullmatch(rf"{_OBJECT}(?:/[A-Za-z0-9_.-]+)?", source))


def is_shared_memory(text: str) -> bool:
    return text == HOST_IPC or bool(parse_size(text))


def check_volumes(path: Path, key: str, volumes: Mapping[str, str]) -> None:
    for mount, source in volumes.items():
        if not is_volume(mount, source):
            hint = f'Write "/path/in/the/pod" = "SOURCE", where that is {VOLUME_FORM}.'
            raise wrong_key(path, f"{key}.{mount}", "not a volume", hint)


def check_secrets(path: Path, key: str, secrets: Mapping[str, str]) -> None:
    # What is wrong is not repeated, as it may be the value itself.
    for variable, source in secrets.items():
        if not is_secret(variable, source):
            hint = f'Write VARIABLE = "{SECRET_FORM}", naming a Secret of the cluster and never its value.'
            raise wrong_key(path, f"{key}.{variable}", "does not name a secret", hint)


def check_shared_memory(path: Path, key: str, text: str | None) -> None:
    if text is not None and not is_shared_memory(text):
        raise wrong_key(path, key, f"{text[:80]!r} is not an amount", f"Give {SHARED_MEMORY_FORM}.")
