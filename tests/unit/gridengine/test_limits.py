"""A job is said never to start only if the cell's settings prove it."""

import pytest

from slurmtui.schedulers.gridengine.limits import parse_limits
from slurmtui.schedulers.gridengine.metadata import JobRequest

QUEUES = """\
gpu  gpu  INT  <=  YES  JOB  0  0
qname           a.q
complex_values  NONE
h_rt            1:00:00,[@long=48:00:00], \\
                [node9=2:00:00]
h_vmem          8G
qname           b.q
complex_values  gpu=1,[node9=card=1,gpu=2]
h_rt            0:30:00
h_vmem          INFINITY
hostname        global
"""
UP = "hostname node1\ncomplex_values gpu=4\nload_values load_avg=1\nhostname node2\nload_values load_avg=1\n"


@pytest.mark.parametrize(
    ("hosts", "queue", "resource", "amount", "never"),
    [
        ("", None, "h_rt", "172800", False),
        ("", None, "h_rt", "172801", True),
        ("", "b.q@node9", "h_rt", "3600", True),
        ("", "b.q,a*", "h_rt", "3600", False),
        ("", "a.q", "h_vmem", "9G", True),
        ("", None, "h_vmem", "9G", False),
        ("", "b.q", "gpu", "2", False),
        ("", "b.q", "gpu", "3", True),
        ("", None, "gpu", "5", False),
        (UP, None, "gpu", "4", False),
        (UP, None, "gpu", "5", True),
        (UP + "hostname down\nload_values NONE\n", None, "gpu", "5", False),
        (UP + "hostname sensed\nload_values load_avg=1,gpu=0\n", None, "gpu", "5", False),
        (UP, None, "licence", "5", False),
    ],
)
def test_what_is_not_known_is_no_limit(hosts, queue, resource, amount, never):
    request = JobRequest(number="1", submit=0, name="a", queue=queue, requests={resource: amount})
    assert bool(parse_limits(QUEUES + hosts).excesses(request)) == never
    assert not parse_limits("").excesses(request)
