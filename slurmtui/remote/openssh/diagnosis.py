"""Why ssh gave up, in the same words as for a login with asyncssh."""

import asyncio
import errno
import re
import socket

from slurmtui.remote.openssh.transcript import Transcript
from slurmtui.remote.ssh import host_key_failures
from slurmtui.remote.ssh.failure import LoginFailure
from slurmtui.remote.ssh.hop import Hop
from slurmtui.remote.ssh.library import UnusableAsyncssh, import_with_asyncssh
from slurmtui.remote.ssh.network_failures import JumpRefused, NoCommonAlgorithm, explain, explain_proxy
from slurmtui.remote.ssh.person import Person


async def diagnose(
    hop: Hop, transcript: Transcript, person: Person, *, answered: bool, timed_out: bool
) -> LoginFailure:
    said, evidence = "\n".join(transcript.said), transcript.evidence
    last_words = "\n".join(transcript.said[-2:])
    if transcript.authenticating:
        out_of_tries = "too many authentication failures" in last_words.lower()
        if out_of_tries or "Permission denied (" in last_words:
            return await _refusal(hop, transcript, person, out_of_tries=out_of_tries)
    elif transcript.host_key and re.search("Host key verification failed|revoked by file", said):
        return _distrust(hop, host_key_failures.describe(hop, *transcript.host_key), said)
    if (person.was_awaited or (person.took_approval and not answered)) and transcript.authenticating:
        return evidence.not_approved("" if timed_out else transcript.said[-1] if transcript.said else "")
    if answered:
        return evidence.incomplete("" if timed_out else last_words)
    error = TimeoutError() if timed_out else _network_error(said)
    if hop.proxy_command and not transcript.reached_server:
        return explain_proxy(hop, error if timed_out else ConnectionError("no connection"), said)
    return explain(hop, error)


async def _refusal(hop: Hop, transcript: Transcript, person: Person, *, out_of_tries: bool) -> LoginFailure:
    """What the server refused: a typed answer, a two-factor approval, or else the keys."""
    evidence = transcript.evidence
    if transcript.pending == "answer":
        return evidence.wrong_answer()
    if person.saw_message and evidence.notices:
        return evidence.not_approved("it was refused")
    if transcript.offered_certificate:
        evidence.expired = await _expired_certificates(hop)
    return evidence.refusal(out_of_tries=out_of_tries)


def _distrust(hop: Hop, description: str, said: str) -> LoginFailure:
    if revoked := re.search(r"REVOKED HOST KEY|revoked by file (.+)", said):
        return host_key_failures.revoked(description, revoked[1] or "a @revoked line in known_hosts")
    if old := re.search(r"^Offending (\S+) key in (.+):(\d+)$", said, re.MULTILINE):
        return host_key_failures.changed(hop, description, old[2], int(old[3]), f"another {old[1]} key")
    if "requested strict checking" in said:
        return host_key_failures.forbidden(hop, description)
    return host_key_failures.unchecked(f"{description}\n{said}", f"`ssh -v {hop.alias}` shows why.")


def _network_error(said: str) -> Exception:
    last_line = said.rpartition("\n")[2]
    if "Stdio forwarding request failed" in said:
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
    if re.search("Connection (closed|reset)|Broken pipe|[Dd]isconnect|banner exchange", said):
        return ConnectionError(said)
    return OSError(said or "ssh ended without a word")


async def _expired_certificates(hop: Hop) -> list[str]:
    # ssh offers an expired certificate without remark.
    try:
        await import_with_asyncssh("slurmtui.remote.ssh.key_files")
    except UnusableAsyncssh:
        return []
    from slurmtui.remote.ssh.key_files import read_key_files

    files = await asyncio.to_thread(read_key_files, hop)
    return [notice for certificate in files.certificates if (notice := certificate.expiry_notice)]
