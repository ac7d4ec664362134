"""Runs on a job's node as `python3 -c`, and carries connections to one port over its stdin and stdout.

It listens on nothing, so it opens the port to nobody else. It must suit Python 3.6.
"""

import os
import queue
import socket
import struct
import sys
import threading
from contextlib import suppress

HEADER = struct.Struct(">BII")
"""The kind, the connection's number, and the length of what follows."""
OPEN, DATA, TAKEN, CLOSE = range(4)
"""Empty DATA ends one direction. TAKEN answers each other DATA."""
PIECES_IN_FLIGHT = 32
"""For each connection, so that one whose reader has stopped holds up no other."""

_sending = threading.Lock()


def send(kind: int, number: int, data: bytes = b"") -> None:
    with _sending:
        sys.stdout.buffer.write(HEADER.pack(kind, number, len(data)) + data)
        sys.stdout.buffer.flush()


class Connection:
    """One TCP connection to the job's port, with a thread for each direction."""

    def __init__(self, number: int, port: int) -> None:
        self.number = number
        self.inbox = queue.Queue()  # type: queue.Queue[bytes | None]
        self.credit = threading.Semaphore(PIECES_IN_FLIGHT)
        threading.Thread(target=self.serve, args=(port,), daemon=True).start()

    def serve(self, port: int) -> None:
        for address in ("localhost", socket.gethostname()):
            with suppress(OSError):
                server = socket.create_connection((address, port), 5)
                break
        else:
            send(CLOSE, self.number)
            return
        server.settimeout(None)
        send(OPEN, self.number)
        threading.Thread(target=self.pull, args=(server,), daemon=True).start()
        for data in iter(self.inbox.get, None):
            with suppress(OSError):
                if data:
                    server.sendall(data)
                else:
                    server.shutdown(socket.SHUT_WR)
            send(TAKEN, self.number)
        with suppress(OSError):
            server.shutdown(socket.SHUT_RDWR)
        server.close()
        self.credit.release()

    def pull(self, server: socket.socket) -> None:
        with suppress(OSError):
            while self.credit.acquire():
                data = server.recv(1 << 16)
                if not data:
                    break
                send(DATA, self.number, data)
        send(DATA, self.number)


def main(port: int) -> None:
    connections: dict[int, Connection] = {}
    for header in iter(lambda: sys.stdin.buffer.read(HEADER.size), b""):
        kind, number, length = HEADER.unpack(header)
        data = sys.stdin.buffer.read(length)
        if kind == OPEN:
            connections[number] = Connection(number, port)
        elif kind == DATA:
            connections[number].inbox.put(data)
        elif kind == TAKEN:
            connections[number].credit.release()
        else:
            connections.pop(number).inbox.put(None)
    # A thread may hold stdout, which an orderly exit would wait for.
    os._exit(0)


if __name__ == "__main__":
    main(int(sys.argv[1]))
