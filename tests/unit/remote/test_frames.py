"""A shell's output is split at its marker, wherever the pieces of the stream end."""

import asyncio

from hypothesis import given
from hypothesis import strategies as st

from slurmtui.remote.shell import Frames

MARKER = b"aab" * 4 + b"c"


async def read_frame(pieces):
    """Returns the output, the rest of the marker's line, and how much output had passed at each read."""
    left, output, passed = list(pieces), bytearray(), []

    async def read():
        passed.append(len(output))
        return left.pop(0) if left else b""

    async def sink(data):
        output.extend(data)

    rest = await Frames(read).read_to(MARKER, sink)
    return bytes(output), rest, passed


@given(st.lists(st.sampled_from([b"a", b"aab", MARKER[:-1], b"\n", b"x"])), st.integers(1, 20))
def test_output_that_resembles_the_marker_arrives_whole(parts, size):
    output = b"".join(parts)
    stream = output + MARKER + b"7\n"
    pieces = [stream[start : start + size] for start in range(0, len(stream), size)]
    assert asyncio.run(read_frame(pieces))[:2] == (output, b"7")


async def test_only_a_beginning_of_the_marker_is_held_back():
    assert await read_frame([b"a line\n", b"and aa"]) == (b"a line\nand aa", None, [0, 7, 11])
