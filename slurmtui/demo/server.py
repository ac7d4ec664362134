"""The demo's SSH server, run as `python -m slurmtui.demo.server ROOT`. Each cluster is one login name."""

import asyncio
import os
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

import asyncssh

from slurmtui.demo.layout import CLUSTERS, MARK, Layout
from slurmtui.remote.local import PtyChannel
from slurmtui.remote.transport import Window

_ADDRESS = "127.0.0.1"
_CHUNK = 1 << 18
# As over sshd, little else of the user's environment reaches a session. Some Pythons need the last.
_PASSED_ON = ("PATH", "USER", "LOGNAME", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "LD_LIBRARY_PATH")
_FOLDER_VARIABLES = {
    "XDG_CACHE_HOME": "cache",
    "XDG_CONFIG_HOME": "config",
    "XDG_DATA_HOME": "data",
    "XDG_RUNTIME_DIR": "run",
    "XDG_STATE_HOME": "state",
    "TMPDIR": "tmp",
}


class _KeyOnlyServer(asyncssh.SSHServer):
    def __init__(self, client_key: asyncssh.SSHKey) -> None:
        self._client_key = client_key

    def public_key_auth_supported(self) -> bool:
        return True

    def validate_public_key(self, username: str, key: asyncssh.SSHKey) -> bool:
        return username in CLUSTERS and key.public_data == self._client_key.public_data

    def connection_requested(self, dest_host: str, dest_port: int, orig_host: str, orig_port: int) -> bool:
        return dest_host == "localhost"


class _FilesFromHome(asyncssh.SFTPServer):
    def __init__(self, layout: Layout, channel: asyncssh.SSHServerChannel[bytes]) -> None:
        super().__init__(channel)
        self._home = os.fsencode(layout.home(channel.get_extra_info("username")))

    def map_path(self, path: bytes) -> bytes:
        return os.path.join(self._home, path)


async def serve(layout: Layout) -> None:
    host_key, client_key = (asyncssh.generate_private_key("ssh-ed25519") for _ in range(2))
    environments = {cluster: _make_account(layout, cluster) for cluster in CLUSTERS}
    server = await asyncssh.listen(
        _ADDRESS,
        0,
        config=None,
        server_factory=partial(_KeyOnlyServer, client_key),
        server_host_keys=[host_key],
        process_factory=partial(_run_session, environments),
        sftp_factory=partial(_FilesFromHome, layout),
        encoding=None,
        line_editor=False,
        agent_forwarding=False,
        gss_host=None,
        x509_trusted_certs=None,
    )
    _write_client_files(layout.ssh_config, server.get_port(), host_key, client_key)
    print("ready", flush=True)
    await server.wait_closed()


def _make_account(layout: Layout, cluster: str) -> dict[str, str]:
    """Makes a cluster's home and system folders, and returns the environment of its sessions."""
    folders = {name: layout.system_folder(cluster, kind) for name, kind in _FOLDER_VARIABLES.items()}
    folders["HOME"] = layout.home(cluster)
    for folder in folders.values():
        folder.mkdir(mode=0o700, parents=True)
    return {
        **{name: os.environ[name] for name in _PASSED_ON if name in os.environ},
        **{name: str(folder) for name, folder in folders.items()},
        "SHELL": "/bin/sh",
        "PYTHON": sys.executable,
        MARK: str(layout.root),
    }


def _write_client_files(
    config: Path, port: int, host_key: asyncssh.SSHKey, client_key: asyncssh.SSHKey
) -> None:
    config.parent.mkdir()
    identity, known_hosts = config.with_name("key"), config.with_name("known_hosts")
    identity.touch(mode=0o600)
    identity.write_bytes(client_key.export_private_key())
    known_hosts.write_bytes(f"[{_ADDRESS}]:{port} ".encode() + host_key.export_public_key())
    logins = "".join(f"Host {cluster}\n  User {cluster}\n" for cluster in CLUSTERS)
    config.write_text(f"""{logins}Host *
  HostName {_ADDRESS}
  Port {port}
  PreferredAuthentications publickey
  IdentityFile "{identity}"
  IdentitiesOnly yes
  IdentityAgent none
  UserKnownHostsFile "{known_hosts}"
  GlobalKnownHostsFile /dev/null
  StrictHostKeyChecking yes
""")


async def _run_session(
    environments: dict[str, dict[str, str]], session: asyncssh.SSHServerProcess[bytes]
) -> None:
    environment = environments[session.get_extra_info("username")]
    argv = ["/bin/sh", *(("-c", session.command) if session.command else ())]
    if session.term_type:
        window = Window(session.term_type, *session.term_size[:2])
        await _run_in_terminal(session, PtyChannel(argv, window, environment["HOME"], environment))
        return
    pipe = asyncio.subprocess.PIPE
    # A group of its own, as from sshd: the client's shell kills that group when its stdin ends.
    child = await asyncio.create_subprocess_exec(
        *argv,
        stdin=pipe,
        stdout=pipe,
        stderr=pipe,
        cwd=environment["HOME"],
        env=environment,
        start_new_session=True,
    )
    assert child.stdin and child.stdout and child.stderr
    feeding = asyncio.create_task(_feed(session.stdin, child.stdin))
    try:
        await asyncio.gather(_relay(child.stdout, session.stdout), _relay(child.stderr, session.stderr))
        status = await child.wait()
        session.exit(status if status >= 0 else 128 - status)
    finally:
        feeding.cancel()


async def _run_in_terminal(session: asyncssh.SSHServerProcess[bytes], child: PtyChannel) -> None:
    async def pass_keys() -> None:
        with suppress(OSError, asyncssh.Error):
            while not session.stdin.at_eof():
                try:
                    child.write(await session.stdin.read(_CHUNK))
                except asyncssh.TerminalSizeChanged as size:
                    child.resize(Window("", size.width, size.height))
        child.close()

    typing = asyncio.create_task(pass_keys())
    try:
        with suppress(OSError, asyncssh.Error):
            while data := await child.read():
                session.stdout.write(data)
                await session.stdout.drain()
            session.exit(await child.exit_status())
    finally:
        typing.cancel()
        child.close()


async def _feed(source: asyncssh.SSHReader[bytes], stdin: asyncio.StreamWriter) -> None:
    try:
        with suppress(OSError, asyncssh.Error):
            while data := await source.read(_CHUNK):
                stdin.write(data)
                await stdin.drain()
    finally:
        stdin.close()


async def _relay(source: asyncio.StreamReader, target: asyncssh.SSHWriter[bytes]) -> None:
    """Copies a child's output to the client.

    It reads on after the client has left, since the child is not reaped until its pipes end.
    """
    while data := await source.read(_CHUNK):
        with suppress(OSError, asyncssh.Error):
            target.write(data)
            await target.drain()


if __name__ == "__main__":
    asyncio.run(serve(Layout(Path(sys.argv[1]))))
