"""Records how the sending of a run's parts goes, for a submit and for whoever finishes an interrupted one."""

import asyncio
import os
from collections.abc import Sequence

from msgspec.structs import replace

from slurmtui.base.text import counted, first_few
from slurmtui.model.run import Part, Pull, Sent, job_folder
from slurmtui.services.cluster import Cluster


async def accepted(cluster: Cluster, part: Part, job_id: str, siblings: Sequence[Part]) -> Part:
    """The part once it has this job. All the parts of one submit share the folder of the first."""
    destination = part.destination or next((each.destination for each in siblings if each.destination), "")
    if not destination and part.pull is not Pull.NONE:
        destination = str(job_folder(part.download_dir, cluster.name, job_id))
        earlier = (await cluster.runs.parts_by_id([job_id])).get(job_id, ())
        is_taken = any(
            each.destination == destination and each.pull in (Pull.OWED, Pull.OWED_TO_A_HANDLE)
            for each in earlier
        )
        # An earlier job with this id keeps its results.
        if is_taken or (earlier and await asyncio.to_thread(os.path.exists, destination)):
            destination += f"-{part.submit}"
    between = (part.sent_between[0], int(cluster.host.now()) + 1)
    return replace(part, sent=Sent.ACCEPTED, job_id=job_id, destination=destination, sent_between=between)


def in_words(parts: Sequence[Part]) -> str:
    """What became of these parts, such as "alpha:7, beta:3, 4 tasks never submitted"."""
    words = first_few([part.ref for part in parts if part.sent is Sent.ACCEPTED], 10)
    for sent, what in (
        (Sent.IN_DOUBT, "that may have been submitted"),
        (Sent.NOT_YET, "not submitted yet"),
        (Sent.NEVER, "never submitted"),
    ):
        if tasks := sum(part.task_count for part in parts if part.sent is sent):
            words.append(f"{counted(tasks, 'task')} {what}")
    return ", ".join(words)
