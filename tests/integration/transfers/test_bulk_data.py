"""Large amounts of data on an asyncssh channel."""

import os

import pytest

from slurmtui.errors import ConnectionLost
from tests.support.driver import eventually
from tests.support.transfers import BIG, open_route
from tests.support.twins import files_under


@pytest.mark.parametrize("cipher", ["aes256-gcm@openssh.com", "aes128-ctr"])
async def test_data_arrives_across_changes_of_key(sandbox, laptop, cipher):
    server = sandbox.add_server(f"rekey-{cipher[:6]}", "RekeyLimit 1M", f"Ciphers {cipher}")
    sandbox.add_alias("rekey", server)
    async with open_route("get: shell", sandbox, laptop, host="rekey") as route:
        route.write("big", os.urandom(BIG))
        await route.copy()
        assert files_under(route.arrived) == files_under(route.source)


@pytest.mark.parametrize("route", ["get: shell"], indirect=True)
async def test_a_damaged_packet_ends_the_connection_and_is_not_delivered(route, monkeypatch):
    # Only now, after the login has imported asyncssh without its warnings.
    from slurmtui.remote.ssh.compat import PatchedConnection

    content = route.write("big", os.urandom(BIG)).read_bytes()
    received, receive = 0, PatchedConnection.data_received

    def flip_a_bit(patched, data, datatype=None):
        nonlocal received
        if 0 <= (offset := 2_000_000 - received) < len(data):
            data = data[:offset] + bytes([data[offset] ^ 1]) + data[offset + 1 :]
        received += len(data)
        receive(patched, data, datatype)

    monkeypatch.setattr(PatchedConnection, "data_received", flip_a_bit)
    with pytest.raises(ConnectionLost):
        await route.copy()
    (partial,) = route.partials()
    assert content.startswith(partial.read_bytes())


@pytest.fixture
async def far_route(sandbox, laptop):
    with sandbox.link("alpha", 60) as link:
        sandbox.add_alias("bulk-far", link)
        async with open_route("get: shell", sandbox, laptop, host="bulk-far") as route:
            # The window is set. From here on the delay would only slow the test.
            for connection in link._connections.values():
                connection._delay = 0
            yield route


@pytest.mark.long
async def test_a_high_latency_connection_gets_a_wide_window_and_a_slow_reader_bounded_buffers(far_route):
    route, size = far_route, 200 << 20
    os.truncate(path := route.write("big", b""), size)
    (channel,) = route.cluster.host._transport._connection.patched._channels.values()
    taken, held = 0, []

    def buffered():
        return sum(len(data) for data, _ in channel._recv_buf) + channel._session._stdout.size

    async def slowly(data):
        nonlocal taken
        taken += len(data)
        # A lull proves nothing, as the server's disk may be slow. Only a closed window stops it.
        await eventually(lambda: channel._recv_window == 0 or taken + buffered() >= size)
        held.append(buffered())

    await route.cluster.files.copy(str(path), 0, size, slowly)
    assert taken == size
    assert 32 << 20 < max(held) < 72 << 20
