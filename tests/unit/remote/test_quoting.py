"""Whatever an argument holds, real shells hand it on unchanged."""

import shutil
import subprocess

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from slurmtui.base.text import decode, printable
from slurmtui.remote.command import Command, to_shell

AWKWARD = [
    b"'",
    b'"',
    b"\\",
    b"$(id)",
    b"`",
    b"\n",
    b"!",
    b"*",
    b"~",
    b" ",
    b"%",
    b"-",
    b"=",
    b"\x81",
    b"\xc3",
]
words = st.lists(st.sampled_from(AWKWARD) | st.binary(max_size=4)).map(b"".join)
arguments = words.map(lambda word: word.replace(b"\0", b""))
shells = pytest.mark.parametrize("shell", [shell for shell in ("dash", "bash") if shutil.which(shell)])


def run(shell, command):
    return subprocess.run(
        [shell, "-s"], input=to_shell(command) + b"\n", capture_output=True, check=True
    ).stdout


@shells
@given(values=st.lists(arguments, min_size=1, max_size=5))
def test_arguments(shell, values):
    assert run(shell, Command(("printf", "%s\\0", *map(decode, values)))) == b"".join(
        v + b"\0" for v in values
    )


@shells
@given(value=arguments)
def test_variables(shell, value):
    assert run(shell, Command(("printenv", "VALUE"), env={"VALUE": decode(value)})) == value + b"\n"


@shells
@given(data=words)
@example(data=bytes(range(256)) + b"\x001\\n%s")
def test_input(shell, data):
    assert run(shell, Command(("cat",), input=data)) == data


@given(data=words)
@example(data="\x1b]2;x\x07\x9b\u202e".encode())
def test_printable_text_holds_no_control(data):
    shown = printable(decode(data)).encode()
    assert not any(byte < 32 or byte == 127 for byte in shown)
    assert "\x9b".encode() not in shown
    assert "\u202e".encode() not in shown
