import base64
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurmtui.remote.ssh.known_hosts import (
    append_entry,
    entry_name,
    format_key,
    parse_entries,
    parse_key,
    plain_type,
    read_entries,
)

BLOB = b"\0\0\0\x0bssh-ed25519\0\0\0\x20" + bytes(range(32))
KEY = format_key(BLOB)


@pytest.mark.parametrize(
    ("field", "name", "matches"),
    [
        ("login", "login", True),
        ("LOGIN", "login", True),
        ("a,login,b", "login", True),
        ("login", "login2", False),
        ("login?.*", "login2.site", True),
        ("l.gin*", "login", False),
        ("[login]:2222", "[login]:2222", True),
        ("[login]:*", "l:2222", False),
        ("*,!login", "login", False),
        ("!other", "login", False),
        ("|1|", "login", False),
        ("|1|é|x", "login", False),
    ],
)
def test_host_patterns(field: str, name: str, matches: bool) -> None:
    assert bool(list(parse_entries(f"{field} {KEY}", "file", name))) is matches


def test_entries_keep_their_marker_and_line() -> None:
    text = f"#h {KEY}\r\n\x0c\nh {KEY} note\r\n@revoked\th {KEY}\n @cert-authority h {KEY}\n@other h {KEY}"
    found = [(entry.marker, entry.location) for entry in parse_entries(text, "f", "h")]
    assert found == [(None, "f:3"), ("@revoked", "f:4"), ("@cert-authority", "f:5")]


@pytest.mark.parametrize(
    "text",
    [
        "",
        "ssh-ed25519",
        "ssh-ed25519 é",
        KEY[:-4],
        KEY + "AAAA",
        f"ssh-rsa {base64.b64encode(BLOB).decode()}",
    ],
)
def test_a_malformed_key_is_none(text: str) -> None:
    assert parse_key(text) is None


@given(st.text())
def test_no_line_hides_the_next(junk: str) -> None:
    assert list(parse_entries(f"{junk}\nh {junk}\n|1|{junk} {KEY}\nh {KEY}", "f", "h"))[-1].key == BLOB


@pytest.mark.parametrize("hashed", [True, False])
def test_an_appended_entry_is_found(tmp_path: Path, hashed: bool) -> None:
    file = tmp_path / "new" / "known_hosts"
    append_entry(str(file), entry_name("Login", 2222), BLOB, hashed=hashed)
    assert [entry.key for entry in read_entries([str(tmp_path), str(file)], "[login]:2222")] == [BLOB]
    assert not read_entries([str(file)], entry_name("login", 22))
    assert ("[login]" not in file.read_text()) is hashed
    assert file.parent.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("algorithm", "plain"),
    [
        ("rsa-sha2-512-cert-v01@openssh.com", "ssh-rsa"),
        ("ssh-ed25519-cert-v01@openssh.com", "ssh-ed25519"),
        ("sk-ssh-ed25519-cert-v01@openssh.com", "sk-ssh-ed25519@openssh.com"),
    ],
)
def test_plain_types(algorithm: str, plain: str) -> None:
    assert plain_type(algorithm) == plain
