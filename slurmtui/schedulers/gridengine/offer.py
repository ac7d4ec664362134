"""A cell's queues, with the one limit that is cheap to ask for."""

import re
import sys

from slurmtui.model.limits import Offer, Partition
from slurmtui.remote.command import Command, script
from slurmtui.schedulers.gridengine import values

_QUEUES = """
qconf -sc | awk -v gpu="$1" '$1 == gpu || $2 == gpu { print "has_gpus" }'
qconf -sql | while read -r queue; do qconf -sq "$queue"; done
"""


def queues_command(gpu_resource: str) -> Command:
    return Command(script("list-queues", _QUEUES, gpu_resource))


def parse_queues(output: str) -> Offer:
    # How many GPUs a node has would take a qconf for each, so no request counts as too many.
    gpus = {"": sys.maxsize} if output.startswith("has_gpus") else {}
    # A limit that differs between hosts does not read as a time, and so counts as none.
    queues = re.findall(r"(?ms)^qname +(\S+)$.*?^h_rt +(\S+)", output)
    return Offer(
        partitions=tuple(
            Partition(name=name, time=values.seconds(limit), gpus=gpus) for name, limit in queues
        )
    )
