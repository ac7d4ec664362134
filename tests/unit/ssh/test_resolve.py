import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import pytest

from slurmtui.config.schema import ClusterConfig
from slurmtui.errors import UsageError
from slurmtui.remote.ssh.config import Route, resolve_route

CONFIG = """
Host alpha
  HostName login.site
  User ada
  IdentityFile /keys/%h
  ControlPath /sockets/%r
  ProxyJump middle,bob@inner:2200
Host middle
  ProxyJump outer
Host inner
  ProxyCommand never
Host loop
  ProxyJump back
Host back
  ProxyJump loop
Host *
  User me
"""

needs_ssh = pytest.mark.skipif(not shutil.which("ssh"), reason="ssh is not installed")


@pytest.fixture(params=[pytest.param("ssh", marks=needs_ssh), "asyncssh"])
def either_parser(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch, tmp_path: Path) -> None:
    if request.param == "asyncssh":
        monkeypatch.setenv("PATH", str(tmp_path))


async def route(folder: Path, text: str = CONFIG, **keys: Any) -> Route:
    (folder / "config").write_text(text)
    return await resolve_route("cluster", ClusterConfig(ssh_config=str(folder / "config"), **keys))


@pytest.mark.usefixtures("either_parser")
async def test_a_chain_is_followed(tmp_path: Path) -> None:
    hops = await route(tmp_path, host="alpha")
    assert [(hop.account, hop.port, hop.proxy_command) for hop in hops] == [
        ("me@outer", 22, None),
        ("me@middle", 22, None),
        ("bob@inner", 2200, None),
        ("ada@login.site", 22, None),
    ]
    assert hops[-1].identity_files == ("/keys/login.site",)


@pytest.mark.usefixtures("either_parser")
async def test_the_cluster_config_comes_first(tmp_path: Path) -> None:
    (hop,) = await route(tmp_path, host="bob@alpha:1", user="cy", identity_file="/100%h", jump_host="none")
    assert (hop.account, hop.port, hop.identity_files) == ("cy@login.site", 1, ("/100%h",))
    assert hop.identities_only


@pytest.mark.usefixtures("either_parser")
@pytest.mark.parametrize(
    "keys",
    [
        {"host": "loop"},
        {"host": "-oProxyCommand=x"},
        {"host": "alpha", "user": "a;b"},
        {"host": "alpha", "jump_host": "a b"},
    ],
)
async def test_wrong_addresses_are_usage_errors(tmp_path: Path, keys: dict[str, str]) -> None:
    with pytest.raises(UsageError):
        await route(tmp_path, CONFIG, **keys)


@pytest.mark.usefixtures("either_parser")
async def test_a_missing_config_is_named(tmp_path: Path) -> None:
    with pytest.raises(UsageError, match="absent"):
        await resolve_route("cluster", ClusterConfig(host="alpha", ssh_config=str(tmp_path / "absent")))


@needs_ssh
async def test_what_only_openssh_understands(tmp_path: Path) -> None:
    text = 'Match exec "test %n = alpha"\n User ada # it\'s me\n ConnectTimeout 1m\n ControlPath /s/%r\n'
    (hop,) = await route(tmp_path, text, host="alpha")
    assert (hop.user, hop.connect_timeout, hop.control_path) == ("ada", 60, "/s/ada")


def test_asyncssh_is_imported_late_and_quietly() -> None:
    program = """
import asyncio, sys
import slurmtui.remote.ssh.dialer
from slurmtui.remote.ssh.loader import import_with_asyncssh
assert "asyncssh" not in sys.modules
asyncio.run(import_with_asyncssh("slurmtui.remote.ssh.login"))
assert None not in sys.modules.values()
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
