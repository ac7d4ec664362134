import pytest

from slurmtui.remote.ssh.config import Hop, Settings, parse_settings


def hop(*lines: str) -> Hop:
    text = "\n".join(["hostname login.site", "port 2222", "user ada", *lines])
    return Settings("alpha", parse_settings(text), "/home/me").hop()


def test_tokens_are_expanded_once(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("KEYS", "/keys")
    found = hop("identityfile ~/a b/%r@%h", "identityfile ${KEYS}/%n", "proxycommand nc %h  %p %%h ${KEYS}")
    assert found.identity_files == ("/home/me/a b/ada@login.site", "/keys/alpha")
    assert found.proxy_command == "nc login.site  2222 %h ${KEYS}"


def test_known_hosts_paths_may_hold_spaces() -> None:
    found = hop("userknownhostsfile /Application Support/known ~/more %d/third", "globalknownhostsfile none")
    assert found.user_known_hosts == ("/Application Support/known", "/home/me/more", "/home/me/third")
    assert found.global_known_hosts == ()


@pytest.mark.parametrize(
    ("value", "agent"),
    [
        ("SSH_AUTH_SOCK", "/usual"),
        ("$OTHER", "/other"),
        ("$UNSET", None),
        ("none", None),
        ("~/s", "/home/me/s"),
    ],
)
def test_the_agent(monkeypatch: pytest.MonkeyPatch, value: str, agent: str | None) -> None:
    monkeypatch.setenv("SSH_AUTH_SOCK", "/usual")
    monkeypatch.setenv("OTHER", "/other")
    assert hop(f"identityagent {value}").agent == agent
    assert hop(f"identityagent {value}", "forwardagent yes").forwarded_agent == agent
    assert hop(f"identityagent {value}", "forwardagent no").forwarded_agent is None


@pytest.mark.parametrize(("value", "seconds"), [("none", 15), ("0", 15), ("60", 60)])
def test_the_time_out(value: str, seconds: int) -> None:
    assert hop(f"connecttimeout {value}").connect_timeout == seconds


def test_methods_keep_their_order_and_their_switches() -> None:
    order = "preferredauthentications gssapi-with-mic,password,keyboard-interactive,publickey"
    found = hop(order, "kbdinteractiveauthentication no", "pubkeyauthentication unbound")
    assert found.methods == ("password", "publickey")
