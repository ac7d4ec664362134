"""Which hosts are offered as clusters."""

import os
from pathlib import Path

import pytest

from slurmtui.config.hosts import SshHost, read_ssh_hosts
from slurmtui.services.add_cluster import HostSuggestion, matching_hosts


def write(name, content):
    path = Path.home() / ".ssh" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def aliases():
    return [host.alias for host in read_ssh_hosts()]


def test_no_file_offers_nothing():
    assert read_ssh_hosts() == []


def test_patterns_comments_and_repeats_are_left_out():
    write("config", 'Host a "b" *.x n? !c -o u@h # d\n#Host e\nMatch host f\nHost a\nHost\nHost "g\n')
    assert aliases() == ["a", "b"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_any_line_ends_encoding_and_letter_case(encoding):
    write("config", "HOST Alpha\r\n\thostNAME=127.0.0.1\r\n  host = beta\r\n".encode(encoding))
    assert read_ssh_hosts() == [SshHost("Alpha", "127.0.0.1"), SshHost("beta")]


def test_a_hostname_belongs_to_its_own_block_and_the_first_wins():
    write("config", "Host a\nMatch all\nHostName 127.0.0.1\nHost b\nHostName %h-1\nHostName 127.0.0.1\n")
    assert read_ssh_hosts() == [SshHost("a"), SshHost("b", "b-1")]


def test_includes_are_followed_in_order(tmp_path):
    (tmp_path / "far away").write_text("Host far\n")
    write("parts/2", "Host two\nInclude nested\n")
    write("parts/1", "Host one\n")
    write("nested", "Host nested\n")
    write("home", "Host home\n")
    write("config", f'Host top\ninclude parts/* ~/.ssh/home "{tmp_path}/far away"\nHostName 127.0.0.1\n')
    assert aliases() == ["top", "one", "two", "nested", "home", "far"]
    assert [host.alias for host in read_ssh_hosts() if host.hostname] == ["top"]


def test_loops_and_what_cannot_be_read_are_passed_over():
    config = write("config", b"Include config missing folder pipe\n# \xff\nHost a\n")
    config.with_name("folder").mkdir()
    os.mkfifo(config.with_name("pipe"))
    assert aliases() == ["a"]


@pytest.mark.parametrize(
    ("typed", "hosts"),
    [
        ("", ["big-gpu", "gpu2", "gpu", None]),
        ("gpu", ["gpu", "gpu2", "big-gpu"]),
        ("BIG", ["big-gpu", "BIG"]),
        ("local", [None, "local"]),
        (" ssh me@127.0.0.1:2222 ", ["me@127.0.0.1:2222"]),
    ],
)
def test_typing_filters_with_the_best_match_first(typed, hosts):
    known = [HostSuggestion("big-gpu"), HostSuggestion("gpu2"), HostSuggestion("gpu"), HostSuggestion(None)]
    assert [suggestion.host for suggestion in matching_hosts(known, typed)] == hosts
