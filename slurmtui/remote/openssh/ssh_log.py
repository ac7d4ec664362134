"""Reads the log of `ssh -v`: how far a login has come, and why it failed."""

import asyncio
import errno
import os
import re
import socket
from typing import Literal

from slurmtui.base.text import decode
from slurmtui.remote.ssh import known_hosts
from slurmtui.remote.ssh.config import Hop
from slurmtui.remote.ssh.failures import (
    AuthLog,
    JumpRefused,
    LoginFailure,
    NoCommonAlgorithm,
    explain,
    explain_proxy,
)
from slurmtui.remote.ssh.loader import UnusableAsyncssh, import_with_asyncssh
from slurmtui.remote.ssh.prompts import LoginPrompts

Secret = Literal["answer", "passphrase"]

_MAX_LINES = 40
_DEBUG = re.compile(r"debug\d: |\S+\.c:\w+\(\):\d+")
_OFFER = re.compile(r"Offering public key: (.*?) (\S+) ((?:SHA256|MD5):\S+)(.*)")
_GIVING_UP_ON_A_KEY = ("Offering public key", "Trying private key", "Next authentication", "No more auth")
_KEY_PROBLEMS = ("Load key ", "no such identity: ", "sign_and_send_pubkey: ", "Permissions 0")
_KERBEROS_OFF = (
    "For Kerberos, get a ticket with `kinit`, and put `GSSAPIAuthentication yes` in the ssh config."
)
_KERBEROS_FAILED = "Kerberos authentication failed. `klist` shows your ticket, and `kinit` gets a new one."
_NO_TICKET = re.compile("No (Kerberos )?credentials|Ticket expired|Credentials cache .*not found")
_HANG_UP = re.compile("^(Received d|D)isconnect|^Connection (closed|reset)")
_ROUTINE_LINES = ("OpenSSH_", "Authenticated ", "Warning: Permanently added", "Transferred: ", "Bytes per ")


class SshLog:
    """A login's progress by the log of `ssh -v`, which alone tells a wrong answer from a further prompt."""

    def __init__(self, hop: Hop, prompts: LoginPrompts) -> None:
        self._prompts = prompts
        self._has_proxy = bool(hop.proxy_command)
        self._problems: list[str] = []
        self.auth_log = AuthLog(hop, problems=self._problems)
        self.auth_log.kerberos_hint = _KERBEROS_OFF
        self.stderr_lines: list[str] = []
        """The last lines that ssh would have printed without -v."""
        self.reached_server = False
        self.host_key: tuple[str, str] | None = None
        self.authenticating = False
        self.may_wait_for_user = False
        self.offered_certificate = False
        self.pending: Secret | None = None
        """The secret that was given, and has been neither accepted nor rejected yet."""
        self.rejected: Secret | None = None
        self._unfinished = b""

    def feed(self, data: bytes) -> None:
        # A banner need not end its last line.
        log = re.sub(rb"(?<=[^\n])(?=debug1: )", b"\n", self._unfinished + data)
        *lines, self._unfinished = log.split(b"\n")
        for line in lines:
            # ssh logs the bytes beyond ASCII in octal.
            line = re.sub(rb"\\([23][0-7]{2})", lambda code: bytes([int(code[1], 8)]), line.rstrip(b"\r"))
            text = decode(line)
            if debug := _DEBUG.match(text):
                self._read_debug_line(text[debug.end() :])
            else:
                self._read_plain_line(text)
        if self.authenticating and not _DEBUG.match(decode(self._unfinished)):
            self._pass_on_unfinished()
        self._prompts.note_progress()

    def _pass_on_unfinished(self) -> None:
        """Passes on an unfinished line as the end of a banner, since ssh writes its own lines whole."""
        if self._unfinished and not b"debug1: ".startswith(self._unfinished):
            text, self._unfinished = decode(self._unfinished), b""
            self._add_banner(text)

    def _add_banner(self, text: str) -> None:
        self._prompts.on_banner(text)
        if not self.auth_log.server_methods:
            self.auth_log.banner += text

    def _read_debug_line(self, step: str) -> None:
        auth_log = self.auth_log
        name, _, value = step.partition(": ")
        if self.pending == "passphrase" and step.startswith(_GIVING_UP_ON_A_KEY):
            self.rejected = "passphrase"
        if self.rejected:
            return
        if step.startswith("Remote protocol version"):
            # Whatever was answered so far was for a ProxyCommand, which has got through.
            self.reached_server, self.pending = True, None
            self._prompts.reached_server()
        elif name in ("Server host key", "Server host certificate"):
            key_type, _, rest = value.partition(" ")
            self.host_key = key_type, rest.partition(",")[0]
        elif step.startswith("SSH2_MSG_SERVICE_ACCEPT"):
            self.authenticating = True
        elif name == "Authentications that can continue":
            self.authenticating = True
            auth_log.server_methods = value.split(",")
            self.rejected, self.pending = "answer" if self.pending == "answer" else None, None
        elif name == "Next authentication method":
            auth_log.method = value
            if value.startswith("gssapi") and auth_log.kerberos_hint == _KERBEROS_OFF:
                auth_log.kerberos_hint = _KERBEROS_FAILED
            if value == "keyboard-interactive":
                self.may_wait_for_user = True
                self._prompts.dialogue_began()
        elif name == "Server accepts key":
            # An agent or a hardware key may ask before it signs.
            self.may_wait_for_user = True
        elif offer := _OFFER.match(step):
            key = offer[1] or offer[3]
            auth_log.keys_tried.append(f"{key} (in the agent)" if "agent" in offer[4] else key)
            self.offered_certificate |= offer[2].endswith("-CERT")
        elif name == "Trying private key" and os.path.exists(value):
            auth_log.keys_tried.append(value)

    def _read_plain_line(self, line: str) -> None:
        auth_log = self.auth_log
        if re.match(r"Authenticated .*with partial success", line):
            auth_log.key_accepted |= auth_log.method == "publickey"
            self.pending = None
        # Kerberos's reasons follow a debug line, with no prefix of their own.
        if auth_log.method.startswith("gssapi") and _NO_TICKET.search(line):
            auth_log.kerberos_hint = "You have no valid Kerberos ticket. For Kerberos, get one with `kinit`."
            return
        if line.startswith(_ROUTINE_LINES):
            return
        if not line.strip():
            if self.authenticating and not auth_log.server_methods:
                self._add_banner("\n")
            return
        self.stderr_lines = [*self.stderr_lines, line][-_MAX_LINES:]
        if line.startswith(_KEY_PROBLEMS):
            self._problems.append(line)
        elif ": Permission denied (" in line or _HANG_UP.search(line):
            return
        elif auth_log.method == "keyboard-interactive":
            auth_log.server_messages.append(line)
            self._prompts.on_message(line)
        elif self.authenticating:
            self._add_banner(f"{line}\n")
        elif self._has_proxy and not self.reached_server:
            self._prompts.on_proxy_output(f"{line}\n")


async def diagnose(
    hop: Hop, ssh_log: SshLog, prompts: LoginPrompts, *, answered: bool, timed_out: bool
) -> LoginFailure:
    """Returns why ssh gave up, with the same messages as for a login with asyncssh."""
    stderr, auth_log = "\n".join(ssh_log.stderr_lines), ssh_log.auth_log
    last_stderr = "\n".join(ssh_log.stderr_lines[-2:])
    if ssh_log.authenticating:
        out_of_tries = "too many authentication failures" in last_stderr.lower()
        if out_of_tries or "Permission denied (" in last_stderr:
            return await _refusal(hop, ssh_log, prompts, out_of_tries=out_of_tries)
    elif ssh_log.host_key and re.search("Host key verification failed|revoked by file", stderr):
        return _host_key_failure(hop, known_hosts.describe(hop, *ssh_log.host_key), stderr)
    if (prompts.waited_for_user or (prompts.took_approval and not answered)) and ssh_log.authenticating:
        return auth_log.not_approved(
            "" if timed_out else ssh_log.stderr_lines[-1] if ssh_log.stderr_lines else ""
        )
    if answered:
        return auth_log.incomplete("" if timed_out else last_stderr)
    error = TimeoutError() if timed_out else _network_error(stderr)
    if hop.proxy_command and not ssh_log.reached_server:
        return explain_proxy(hop, error if timed_out else ConnectionError("no connection"), stderr)
    return explain(hop, error)


async def _refusal(hop: Hop, ssh_log: SshLog, prompts: LoginPrompts, *, out_of_tries: bool) -> LoginFailure:
    """Returns the failure for what the server refused: a typed answer, a two-factor approval or the keys."""
    auth_log = ssh_log.auth_log
    if ssh_log.pending == "answer":
        return auth_log.wrong_answer()
    if prompts.saw_message and auth_log.server_messages:
        return auth_log.not_approved("it was refused")
    if ssh_log.offered_certificate:
        auth_log.expired = await _expired_certificates(hop)
    return auth_log.refusal(out_of_tries=out_of_tries)


def _host_key_failure(hop: Hop, description: str, stderr: str) -> LoginFailure:
    if revoked := re.search(r"REVOKED HOST KEY|revoked by file (.+)", stderr):
        return known_hosts.revoked(description, revoked[1] or "a @revoked line in known_hosts")
    if old := re.search(r"^Offending (\S+) key in (.+):(\d+)$", stderr, re.MULTILINE):
        return known_hosts.changed(hop, description, old[2], int(old[3]), f"another {old[1]} key")
    if "requested strict checking" in stderr:
        return known_hosts.forbidden(hop, description)
    return known_hosts.unchecked(f"{description}\n{stderr}", f"`ssh -v {hop.alias}` shows why.")


def _network_error(stderr: str) -> Exception:
    last_line = stderr.rpartition("\n")[2]
    if "Stdio forwarding request failed" in stderr:
        return JumpRefused("the connection was refused or forbidden there")
    if "Could not resolve hostname" in last_line:
        return socket.gaierror(last_line.rpartition(": ")[2])
    if "Unable to negotiate" in last_line:
        return NoCommonAlgorithm(last_line.partition(": ")[2])
    if "timed out" in last_line:
        return TimeoutError()
    if last_line.endswith("Connection refused"):
        return ConnectionRefusedError()
    if last_line.endswith(("Network is unreachable", "No route to host")):
        return OSError(errno.EHOSTUNREACH, last_line.rpartition(": ")[2])
    if re.search("Connection (closed|reset)|Broken pipe|[Dd]isconnect|banner exchange", stderr):
        return ConnectionError(stderr)
    return OSError(stderr or "ssh exited with no message")


async def _expired_certificates(hop: Hop) -> list[str]:
    # ssh offers an expired certificate without a warning.
    try:
        await import_with_asyncssh("slurmtui.remote.ssh.user_keys")
    except UnusableAsyncssh:
        return []
    from slurmtui.remote.ssh.user_keys import read_key_files

    files = await asyncio.to_thread(read_key_files, hop)
    return [warning for certificate in files.certificates if (warning := certificate.expiry_warning)]
