"""Finds and loads the config file."""

import os
import re
from pathlib import Path
from types import GenericAlias
from typing import Any, Literal

from msgspec import Struct, convert, defstruct
from msgspec.structs import fields, replace

from slurmtui.base.text import suggest
from slurmtui.config.hosts import is_user_name, parse_address
from slurmtui.config.keys import ACTIONS, find_clash, parse_keys, with_keys_given_up
from slurmtui.config.notifications import addresses_hidden, checked_notifications
from slurmtui.config.paths import default_config_file, local_path
from slurmtui.config.schema import CONFIG_VERSION, ClusterConfig, Config, Schedulers
from slurmtui.config.toml_file import read_table, refuse_newer, spelled_as, wrong_key
from slurmtui.errors import UsageError

_SSH_KEYS = ("ssh_config", "user", "port", "identity_file", "jump_host")


def find_config(given: str | None) -> Path:
    """Returns the path of the config file. Only the default one is allowed not to exist."""
    named = given or os.environ.get("SLURMTUI_CONFIG")
    if not named:
        return default_config_file()
    path = local_path(named)
    if not path.exists():
        source = "--config" if given else "$SLURMTUI_CONFIG"
        raise UsageError(f"The config file {path} does not exist", hint=f"Check {source}.")
    return path


def load_file(path: Path, schedulers: Schedulers) -> Config:
    """Returns the config, with every local path made absolute; relative ones start at the file."""
    with addresses_hidden():
        table = read_table(path) if os.path.lexists(path) else {}
        refuse_newer(path, table, CONFIG_VERSION)
        config = to_config(path, table, schedulers)
        notifications = checked_notifications(path, config.notifications)
    return replace(
        config,
        notifications=notifications,
        download_dir=str(local_path(config.download_dir, path.parent)),
        keys=_checked_keys(path, config.keys),
        clusters={name: checked_cluster(path, name, cluster) for name, cluster in config.clusters.items()},
    )


def to_config(path: Path, table: dict[str, Any], schedulers: Schedulers) -> Config:
    """Returns the config, with key names and types checked. Any cluster may have any scheduler's keys."""
    structs: list[type[Struct]] = [ClusterConfig, *schedulers.values()]
    types = {field.name: field.type for kind in structs for field in fields(kind)}
    del types["scheduler_configs"]
    types["scheduler"] = Literal[tuple(schedulers)]
    cluster = defstruct("Cluster", [(name, kind, None) for name, kind in types.items()])
    clusters = ("clusters", GenericAlias(dict, (str, cluster)), None)
    table = spelled_as(path, table, defstruct("Config", [clusters], bases=(Config,), kw_only=True))
    config = convert(table, Config)
    for name, keys in table.get("clusters", {}).items():
        given = tuple(own for kind in schedulers.values() if (own := convert(keys, kind)) != kind())
        config.clusters[name] = replace(config.clusters[name], scheduler_configs=given)
    return config


def is_cluster_name(name: str) -> bool:
    return re.fullmatch(r"\w[\w.@-]{0,99}", name) is not None


def _checked_keys(path: Path, chosen: dict[str, str]) -> dict[str, str]:
    keys = {}
    for written, text in chosen.items():
        action = written.lower().replace("-", "_")
        if action not in ACTIONS:
            raise wrong_key(path, f"keys.{written}", "no such action", suggest(action, ACTIONS))
        if (parsed := parse_keys(text)) is None:
            hint = 'Give keys such as "x", "X", "ctrl+x", "f2" or "x,delete".'
            raise wrong_key(path, f"keys.{written}", f"{text!r} is not a key", hint)
        keys[action] = ",".join(parsed)
    if clash := find_clash(keys):
        action, key, other = clash
        hint = f"Choose another key, or give {other} one too."
        raise wrong_key(path, f"keys.{action}", f'"{key}" is already the key for {other}', hint)
    return with_keys_given_up(keys)


def _refuse_idle_ssh_keys(path: Path, key: str, cluster: ClusterConfig) -> None:
    for host_key in ("host", "files_host", *_SSH_KEYS) if cluster.is_a_service else ():
        if getattr(cluster, host_key) is not None:
            raise wrong_key(path, f"{key}.{host_key}", f"{cluster.scheduler} needs no SSH", "Remove it.")
    for ssh_key in _SSH_KEYS:
        if not (cluster.host or cluster.files_host) and getattr(cluster, ssh_key) is not None:
            hint = f'Add host = "...", or remove {ssh_key} if the cluster is this machine.'
            raise wrong_key(path, f"{key}.{ssh_key}", "set, but there is no host", hint)


def checked_cluster(path: Path, name: str, cluster: ClusterConfig) -> ClusterConfig:
    key = f"clusters.{name}"
    if not is_cluster_name(name):
        raise wrong_key(path, key, "not a usable name", "Use letters, digits, dots, dashes and underscores.")
    _refuse_idle_ssh_keys(path, key, cluster)
    jumps = [] if cluster.jump_host is None else cluster.jump_host.split(",")
    hosts = [("host", cluster.host), ("files_host", cluster.files_host)]
    for field, address in (*hosts, *(("jump_host", jump) for jump in jumps)):
        try:
            if address is not None:
                parse_address(address)
        except UsageError as error:
            raise wrong_key(path, f"{key}.{field}", error.title, error.hint) from None
    if cluster.user is not None and not is_user_name(cluster.user):
        raise wrong_key(path, f"{key}.user", f"{cluster.user!r} is not a user name", "Give your login name.")
    for own in cluster.scheduler_configs:
        own.check(path, key)
    files = {
        field: str(local_path(value, path.parent))
        for field in ("ssh_config", "identity_file")
        if (value := getattr(cluster, field)) is not None
    }
    for field, file in files.items():
        if not os.path.exists(file):
            raise wrong_key(path, f"{key}.{field}", f"{file} does not exist", "Correct the path.")
    return replace(cluster, **files)
