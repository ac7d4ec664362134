"""Following a login in the log of `ssh -v`, which alone tells a wrong answer from a further question."""

import os
import re
from typing import Literal

from slurmtui.base.text import decode
from slurmtui.remote.ssh.evidence import Evidence
from slurmtui.remote.ssh.hop import Hop
from slurmtui.remote.ssh.person import Person

Secret = Literal["answer", "passphrase"]

_KEPT_LINES = 40
_DEBUG = re.compile(r"debug\d: |\S+\.c:\w+\(\):\d+")
_OFFER = re.compile(r"Offering public key: (.*?) (\S+) ((?:SHA256|MD5):\S+)(.*)")
_GIVING_UP_ON_A_KEY = ("Offering public key", "Trying private key", "Next authentication", "No more auth")
_KEY_PROBLEMS = ("Load key ", "no such identity: ", "sign_and_send_pubkey: ", "Permissions 0")
_KERBEROS_OFF = (
    "For Kerberos, get a ticket with `kinit`, and put `GSSAPIAuthentication yes` in the ssh config."
)
_KERBEROS_FAILED = "Kerberos did not let you in. `klist` shows your ticket, and `kinit` gets a new one."
_NO_TICKET = re.compile("No (Kerberos )?credentials|Ticket expired|Credentials cache .*not found")
_HANG_UP = re.compile("^(Received d|D)isconnect|^Connection (closed|reset)")
_SMALL_TALK = ("OpenSSH_", "Authenticated ", "Warning: Permanently added", "Transferred: ", "Bytes per ")


class Transcript:
    def __init__(self, hop: Hop, person: Person) -> None:
        self._person = person
        self._has_proxy = bool(hop.proxy_command)
        self._problems: list[str] = []
        self.evidence = Evidence(hop, problems=self._problems)
        self.evidence.kerberos_hint = _KERBEROS_OFF
        self.said: list[str] = []
        """What ssh would have printed without -v."""
        self.reached_server = False
        self.host_key: tuple[str, str] | None = None
        self.authenticating = False
        self.may_wait_for_person = False
        self.offered_certificate = False
        self.pending: Secret | None = None
        """What was given, and has been neither accepted nor rejected yet."""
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
                self._follow(text[debug.end() :])
            else:
                self._note(text)
        if self.authenticating and not _DEBUG.match(decode(self._unfinished)):
            self._pass_on_unfinished()
        self._person.login_moved_on()

    def _pass_on_unfinished(self) -> None:
        """ssh writes each line of its own in one piece, so this is the end of a banner."""
        if self._unfinished and not b"debug1: ".startswith(self._unfinished):
            text, self._unfinished = decode(self._unfinished), b""
            self._hear_banner(text)

    def _hear_banner(self, text: str) -> None:
        self._person.hear_banner(text)
        if not self.evidence.server_methods:
            self.evidence.banner += text

    def _follow(self, step: str) -> None:
        evidence = self.evidence
        name, _, value = step.partition(": ")
        if self.pending == "passphrase" and step.startswith(_GIVING_UP_ON_A_KEY):
            self.rejected = "passphrase"
        if self.rejected:
            return
        if step.startswith("Remote protocol version"):
            # Whatever was answered so far was for a ProxyCommand, which has got through.
            self.reached_server, self.pending = True, None
            self._person.reached_server()
        elif name in ("Server host key", "Server host certificate"):
            key_type, _, rest = value.partition(" ")
            self.host_key = key_type, rest.partition(",")[0]
        elif step.startswith("SSH2_MSG_SERVICE_ACCEPT"):
            self.authenticating = True
        elif name == "Authentications that can continue":
            self.authenticating = True
            evidence.server_methods = value.split(",")
            self.rejected, self.pending = "answer" if self.pending == "answer" else None, None
        elif name == "Next authentication method":
            evidence.method = value
            if value.startswith("gssapi") and evidence.kerberos_hint == _KERBEROS_OFF:
                evidence.kerberos_hint = _KERBEROS_FAILED
            if value == "keyboard-interactive":
                self.may_wait_for_person = True
                self._person.dialogue_began()
        elif name == "Server accepts key":
            # An agent or a hardware key may ask before it signs.
            self.may_wait_for_person = True
        elif offer := _OFFER.match(step):
            key = offer[1] or offer[3]
            evidence.keys_tried.append(f"{key} (in the agent)" if "agent" in offer[4] else key)
            self.offered_certificate |= offer[2].endswith("-CERT")
        elif name == "Trying private key" and os.path.exists(value):
            evidence.keys_tried.append(value)

    def _note(self, line: str) -> None:
        evidence = self.evidence
        if re.match(r"Authenticated .*with partial success", line):
            evidence.key_accepted |= evidence.method == "publickey"
            self.pending = None
        # Kerberos's reasons follow a debug line, with no prefix of their own.
        if evidence.method.startswith("gssapi") and _NO_TICKET.search(line):
            evidence.kerberos_hint = "You have no valid Kerberos ticket. For Kerberos, get one with `kinit`."
            return
        if line.startswith(_SMALL_TALK):
            return
        if not line.strip():
            if self.authenticating and not evidence.server_methods:
                self._hear_banner("\n")
            return
        self.said = [*self.said, line][-_KEPT_LINES:]
        if line.startswith(_KEY_PROBLEMS):
            self._problems.append(line)
        elif ": Permission denied (" in line or _HANG_UP.search(line):
            return
        elif evidence.method == "keyboard-interactive":
            evidence.notices.append(line)
            self._person.hear_message(line)
        elif self.authenticating:
            self._hear_banner(f"{line}\n")
        elif self._has_proxy and not self.reached_server:
            self._person.hear_proxy(f"{line}\n")
