"""Asks sinfo what each node has free, and sshare for the user's fair share."""

import re
from collections.abc import Sequence
from functools import cache

from slurmtui.base.text import counted
from slurmtui.errors import ActionFailed, Unreachable
from slurmtui.model.nodes import Amount, FairShare, FreeResources, Node, NodeTally, outages
from slurmtui.remote.command import Command
from slurmtui.schedulers.capabilities import Nodes
from slurmtui.schedulers.slurm import parsing
from slurmtui.schedulers.slurm.calls import SlurmCalls
from slurmtui.schedulers.slurm.parsing import ReadTime
from slurmtui.schedulers.slurm.records import has_failed, new_token, query, read_records

# All in 20.11.
FIELDS = (
    *("NodeList", "Partition", "Available", "Time", "StateLong", "CPUsState", "Memory", "AllocMem"),
    *("Gres", "GresUsed", "TimeStamp", "Reason"),
)

_TAKES_JOBS = frozenset(
    {"idle", "mixed", "allocated", "completing", "planned"}
    # These are started when a job needs them.
    | {"cloud", "power_down", "power_up", "powered_down", "powering_down", "powering_up"}
)
_HARMLESS_MARKS = "~#!%+-"
_MARKS = {"*": "not responding", "$": "in maintenance", "@": "to be rebooted", "^": "rebooting"}


def command(token: str) -> Command:
    # Without --all, as partitions that are hidden or closed to the user have no room to offer.
    layout = ",".join(f"{field}:0{token}" for field in FIELDS)
    return query("sinfo", "--Node", "--local", "--noheader", f"--Format={layout}")


async def parse(output: bytes, token: str, read_time: ReadTime = parsing.number) -> FreeResources:
    tallies: dict[str, NodeTally] = {}
    unavailable: list[tuple[Node, str]] = []
    unreadable = 0
    gpus = cache(gpus_of)
    async for values in read_records(output, token, len(FIELDS)):
        if values is None:
            unreadable += 1
            continue
        name, partition, opened, limit, state, cpus, memory, taken, gres, gres_used, since, reason = values
        label = partition.removesuffix("*")
        if label not in tallies:
            closed = None if opened == "up" else opened
            tallies[label] = NodeTally(
                label, is_default=label != partition, closed=closed, time_limit=parsing.duration(limit)
            )
        if not name:
            # A partition with no nodes.
            continue
        if (amounts := _amounts(cpus, memory, taken)) is None:
            unreadable += 1
            continue
        available, state = _condition(state)
        node = Node(
            name=name,
            state=state,
            available=available,
            cpus=amounts[0],
            memory=amounts[1],
            gpus=gpus(gres, gres_used),
            reason=None if reason == "none" else parsing.word(reason),
            since=read_time(since),
        )
        tallies[label].add(node)
        if not available:
            unavailable.append((node, label))
    notes = (f"{counted(unreadable, 'record')} from sinfo could not be read",) if unreadable else ()
    return FreeResources([tallies[label].result() for label in sorted(tallies)], outages(unavailable), notes)


def _amounts(cpus: str, memory: str, taken: str) -> tuple[Amount, Amount] | None:
    """Returns a node's CPUs and memory. CPUs come as `allocated/idle/other/total`, and memory in MiB."""
    numbers = [
        number for text in (*cpus.split("/"), memory, taken) if (number := parsing.number(text)) is not None
    ]
    if len(numbers) != 6:
        return None
    _, idle, _, total, megabytes, used = numbers
    return Amount(min(idle, total), total), Amount(max(0, megabytes - used) << 20, megabytes << 20)


def _condition(state: str) -> tuple[bool, str]:
    """Returns whether a node takes jobs (not in an unknown state), and its state with marks spelled out."""
    word = state.rstrip(_HARMLESS_MARKS + "".join(_MARKS))
    troubles = [meaning for mark, meaning in _MARKS.items() if mark in state]
    return word in _TAKES_JOBS and not troubles, ", ".join([word, *troubles])


def gpus_of(gres: str, used: str) -> dict[str, Amount]:
    """Returns a node's GPUs by type, from `gpu:a100:4(S:0-1),mps:400` and `gpu:a100:1(IDX:0),mps:0`."""
    have, taken = parsing.gpus_by_type(gres), parsing.gpus_by_type(used)
    # One of the two may name a type that the other lacks.
    unplaced = sum(count for kind, count in taken.items() if kind not in have)
    amounts = {}
    for kind, total in have.items():
        free = max(0, total - taken.get(kind, 0))
        amounts[kind] = Amount(max(0, free - unplaced), total)
        unplaced = max(0, unplaced - free)
    return amounts


def shares_command(user: str) -> Command:
    layout = ("--noheader", "--parsable2", "--format=Account,User,Partition,FairShare")
    return query("sshare", "--Users", f"--users={user}", *layout)


def parse_shares(output: str) -> list[FairShare]:
    shares = []
    for line in output.split("\n"):
        if len(values := [value.strip() for value in line.split("|")]) == 4 and values[1]:
            factor = float(values[3]) if re.fullmatch(r"[01]\.[0-9]+", values[3]) else None
            shares.append(FairShare(values[0], values[2] or None, factor))
    return shares


class SlurmNodes(SlurmCalls, Nodes):
    """The part of `Slurm` that lists free resources and fair shares."""

    async def list_nodes(self) -> FreeResources:
        token = new_token()
        result = await self._send(command(token))
        if has_failed(result):
            raise Unreachable(
                f"Slurm on {self._host.name} did not list its nodes",
                result.stderr_text[-2000:],
                "Try `sinfo` there. Some sites keep nodes private (PrivateData).",
            )
        return await parse(result.stdout, token, await self._times.reader("sinfo", result))

    async def fair_shares(self) -> Sequence[FairShare]:
        result = await self._send(shares_command(self._host.account.user))
        if shares := parse_shares(result.output):
            return shares
        raise ActionFailed(result.stderr_text.partition("\n")[0][:200] or "sshare lists none for you")
