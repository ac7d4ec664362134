"""Ports in logs and as typed."""

import pytest

from slurmtui.errors import UsageError
from slurmtui.services.attach.forward import AnnouncedUrl, Ports, parse_ports, ports_in

LOG = """\
[I 12:30:45.123 ServerApp] step 1200: support 5000, master port=29500
    http://gpu-07:8888/lab?token=0a1b
    http://127.0.0.1:8888/lab
wandb: https://wandb.ai/me/run http://nowhere:99999/
TensorBoard 2.15 at \x1b[1mhttps://localhost:\x1b[32m6006\x1b[0m/.
"""


def test_links_come_first_and_keep_their_token():
    assert list(ports_in(LOG).items()) == [
        (6006, AnnouncedUrl("https", "/")),
        (8888, AnnouncedUrl("http", "/lab?token=0a1b")),
        (29500, AnnouncedUrl()),
    ]


def test_ports_are_parsed():
    assert [parse_ports(text) for text in ("80", " 80:0", "8888:9000")] == [
        Ports(80),
        Ports(80, 0),
        Ports(8888, 9000),
    ]


@pytest.mark.parametrize("text", ["", "0", "65536", "80:", "80:65536", "a", "0.0.0.0:80:80", "８０"])
def test_anything_else_is_refused(text):
    with pytest.raises(UsageError):
        parse_ports(text)
