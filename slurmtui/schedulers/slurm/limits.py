"""The limit of a QOS or an account that a reason names. Such reasons are built from a few words."""

import re
from typing import NamedTuple

from slurmtui.base.units import format_duration, format_size
from slurmtui.model.job import Job
from slurmtui.schedulers.slurm import words

_REASON = re.compile(r"(Assoc|QOS)?(Grp|Max|Min)(\w+?)(?:Per(Job|Node|User|Account))?(?:Limit|NotSatisfied)?")
_TRES = {
    "cpu": "cpu",
    "mem": "mem",
    "node": "node",
    "gres": "gres/",
    "energy": "energy",
    "billing": "billing",
}
_SCOPES = {None: "", "Job": "", "Node": "PerNode", "User": "PU", "Account": "PA"}
_FOR_WHOM = {
    "Job": " for a job",
    "Node": " on a node",
    "User": " for one user at once",
    "Account": " for one account at once",
}


class Limit(NamedTuple):
    of_qos: bool
    field: str
    """sacctmgr's name for it."""
    resource: str
    wording: str


def limit_named(reason: str) -> Limit | None:
    if not (found := _REASON.fullmatch(reason)):
        return None
    owner, kind, what, scope = found.groups()
    what = what.lower()
    resource = next((name for name in ("wall", "jobs", *_TRES) if what.startswith(name)), None)
    if resource is None or "minutes" in what:
        return None
    field = kind + {"wall": "Wall", "jobs": "Jobs"}.get(resource, "TRES") + _SCOPES[scope]
    wording = "requires {}" if kind == "Min" else "allows {}" + _FOR_WHOM.get(scope, " in all at once")
    return Limit(owner != "Assoc", field, resource, wording)


def in_words(limit: Limit, value: str, owner: str, job: Job) -> str | None:
    """What was asked beside what is allowed. None for a limit set elsewhere, as on a parent account."""
    if limit.resource in _TRES:
        value = ", ".join(each for each in value.split(",") if each.startswith(_TRES[limit.resource]))
    if not value:
        return None
    if limit.resource == "wall" and (seconds := words.duration(value)):
        value = format_duration(seconds)
    asked = {
        "wall": job.time_limit and format_duration(job.time_limit),
        "cpu": job.cpus and f"cpu={job.cpus}",
        "mem": job.memory and f"mem={format_size(job.memory)}",
        "node": job.node_count and f"node={job.node_count}",
        "gres": job.gpus and f"gres/gpu={job.gpus}",
    }.get(limit.resource)
    allowed = f"{owner} {limit.wording.format(f'{value} running' if limit.resource == 'jobs' else value)}"
    return f"Asks {asked}, and {allowed}" if asked else allowed[0].upper() + allowed[1:]
