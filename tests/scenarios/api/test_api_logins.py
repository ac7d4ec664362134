"""Each way for a login to fail has its own error, on both transports, and none waits for the user."""

import asyncio
import threading

import pytest

from slurmtui import AsyncClient, Client, HostKeyNotTrusted, KeyRefused, LoginNeeded, LoginRefused, NotFound
from tests.integration.ssh.rig import PASSWORD_PAM
from tests.sandbox.waiting import wait_until


@pytest.fixture(params=["asyncssh", "openssh"])
def cluster(request, sandbox):
    return lambda host: {"c": {"host": host, "ssh_config": sandbox.ssh_config, "transport": request.param}}


async def failure(clusters, ask=None):
    """NotFound means that it got in."""
    async with AsyncClient(clusters=clusters, ask=ask) as client:
        (error,) = await asyncio.gather(client.attach("999999"), return_exceptions=True)
    return error


async def test_a_refused_key_is_tried_once_for_all_who_wait(sandbox, cluster):
    def tries():
        return sandbox.servers["alpha"].log.read_text().count("authenticating user")

    before = tries()
    async with AsyncClient(clusters=cluster("badkey")) as client:
        errors = await asyncio.gather(*map(client.attach, "12345"), return_exceptions=True)
    assert {type(error) for error in errors} == {KeyRefused}
    assert wait_until(lambda: tries() - before) == 1


async def test_a_password_prompt_after_a_refused_key_is_a_refused_key(sandbox, cluster):
    server = sandbox.servers.get("api-password") or sandbox.add_server(
        "api-password", "PasswordAuthentication yes", pam=PASSWORD_PAM
    )
    sandbox.add_alias("api-password", server, key=sandbox.wrong_key)
    error = await failure(cluster("api-password"))
    assert type(error) is KeyRefused and "assword" in error.detail


async def test_a_code_needs_the_callback(sandbox, cluster):
    async def wrong(question):
        return "000000"

    assert type(await failure(cluster("mfa"))) is LoginNeeded
    assert type(await failure(cluster("mfa"), wrong)) is LoginRefused


async def test_an_unknown_host_key_needs_a_yes_and_a_changed_one_is_never_asked(sandbox, cluster, tmp_path):
    known, asked = tmp_path / "known_hosts", []
    sandbox.add_alias("api-stranger", sandbox.servers["alpha"], f"UserKnownHostsFile {known}")

    async def agree(question):
        asked.append(question)
        return "yes"

    assert type(await failure(cluster("api-stranger"))) is HostKeyNotTrusted
    assert not known.exists()
    assert type(await failure(cluster("api-stranger"), agree)) is NotFound
    other_key = sandbox.wrong_key.with_suffix(".pub").read_text()
    known.write_text(f"[127.0.0.1]:{sandbox.servers['alpha'].port} {other_key}")
    assert type(await failure(cluster("api-stranger"), agree)) is HostKeyNotTrusted
    (question,) = asked
    assert question.kind == "yes or no" and "SHA256:" in question.instructions


def test_the_blocking_client_asks_in_the_calling_thread(sandbox, cluster):
    asked = []

    def ask(question):
        asked.append((threading.current_thread(), question.kind))
        if len(asked) == 1:
            raise KeyboardInterrupt
        return sandbox.next_code()

    with Client(clusters=cluster("mfa"), ask=ask) as client:
        with pytest.raises(KeyboardInterrupt):
            client.attach("999999")
        with pytest.raises(NotFound):
            client.attach("999999")
    assert asked == [(threading.current_thread(), "secret")] * 2
