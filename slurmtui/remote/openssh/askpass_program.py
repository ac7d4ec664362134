"""Run by ssh, in a Python of its own: passes a question to the app, and prints the answer."""

import os
import socket
import sys


def main(path: str, prompt: str) -> int:
    hint = os.environ.get("SSH_ASKPASS_PROMPT", "")
    with socket.socket(socket.AF_UNIX) as app:
        app.connect(path)
        app.sendall(os.fsencode(f"{hint}\n{prompt}"))
        app.shutdown(socket.SHUT_WR)
        if hint == "none":
            return 0
        answer = app.makefile("rb").readline()
    if not answer.endswith(b"\n"):
        return 1
    sys.stdout.buffer.write(answer)
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
