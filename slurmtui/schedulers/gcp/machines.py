"""Chooses the machine type for what a task asks for."""

import re
from typing import NamedTuple

from slurmtui.base.text import counted
from slurmtui.errors import WrongOption
from slurmtui.model.spec import Resources

DEFAULT_GPU = "l4"
ATTACHED_GPUS = {"t4": "nvidia-tesla-t4", "v100": "nvidia-tesla-v100"}
"""Compute Engine's names for those that are added to an n1 machine. All others come with their machine."""

_GIB = 2**30
# A CPU costs about as much as this many GiB of memory.
_CPU_PRICE = 7.5


class Machine(NamedTuple):
    """A VM. Its CPUs and memory are 0 where its type is not in the table."""

    type: str
    cpus: int = 0
    memory: int = 0
    gpus: int = 0
    gpu_type: str = ""

    @property
    def needs_drivers(self) -> bool:
        return bool(self.gpus or re.match("[ag][0-9]", self.type))

    def __str__(self) -> str:
        parts = [counted(self.cpus, "CPU"), f"{self.memory / _GIB:g} GiB"] if self.cpus else []
        parts += [counted(self.gpus, f"{self.gpu_type.upper()} GPU".lstrip())] if self.gpus else []
        return f"{self.type} ({', '.join(parts)})" if parts else self.type


def _series(name: str, gib_for_a_cpu: float, *sizes: int) -> list[Machine]:
    return [Machine(f"{name}-{cpus}", cpus, int(cpus * gib_for_a_cpu * _GIB)) for cpus in sizes]


def _by_gpus(name: str, kind: str, cpus: int, gib: int, *counts: int) -> list[Machine]:
    return [Machine(f"{name}-{count}g", count * cpus, count * gib * _GIB, count, kind) for count in counts]


_N1_SIZES = (2, 4, 8, 16, 32, 64, 96)
_N1 = [*_series("n1-standard", 3.75, *_N1_SIZES), *_series("n1-highmem", 6.5, *_N1_SIZES)]
_MACHINES = [
    *_series("e2-standard", 4, 2, 4, 8, 16, 32),
    *_series("e2-highmem", 8, 2, 4, 8, 16),
    *_series("n2-standard", 4, 48, 64, 80, 96, 128),
    *_series("n2-highmem", 8, 32, 48, 64, 80, 96),
    *(
        machine._replace(gpus=gpus, gpu_type="l4")
        for gpus, sizes in {1: (4, 8, 12, 16, 32), 2: (24,), 4: (48,), 8: (96,)}.items()
        for machine in _series("g2-standard", 4, *sizes)
    ),
    *_by_gpus("a2-highgpu", "a100", 12, 85, 1, 2, 4, 8),
    *_by_gpus("a2-ultragpu", "a100-80gb", 12, 170, 1, 2, 4, 8),
    *_by_gpus("a3-highgpu", "h100", 26, 234, 1, 2, 4, 8),
    *(
        machine._replace(gpus=gpus, gpu_type=kind)
        for kind, most_cpus in {"t4": {1: 48, 2: 48, 4: 96}, "v100": {1: 12, 2: 24, 4: 48, 8: 96}}.items()
        for gpus, most in most_cpus.items()
        for machine in _N1
        if machine.cpus <= most
    ),
]


def machine_of_type(name: str) -> Machine:
    """Returns what the table says of a machine type, without the GPUs that can be attached to it."""
    return next((machine for machine in (*_N1, *_MACHINES) if machine.type == name), Machine(name))


def choose_machine(asked: Resources, named: str | None, *, spot: bool) -> Machine:
    """Returns the cheapest machine that fits, of the type `named` if there is one. Raises WrongOption."""
    gpus = asked.gpus or 0
    kind = re.sub("^(nvidia[-_])?(tesla[-_])?", "", (asked.gpu_type or "").lower()) if gpus else ""
    if named:
        return _named(named, asked, gpus, kind)
    kind = kind or (DEFAULT_GPU if gpus else "")
    if not (offered := [machine for machine in _MACHINES if machine.gpu_type == kind]):
        known = ", ".join(dict.fromkeys(machine.gpu_type for machine in _MACHINES if machine.gpus))
        raise WrongOption(
            f"No machine is known with the GPU {asked.gpu_type}",
            hint=f"Set gpu_type to one of {known}, or name a machine_type that has it.",
        )
    if kind == "h100" and gpus < 8 and not spot:
        raise WrongOption(
            "Fewer than 8 H100 GPUs come only as Spot VMs", hint="Set spot = true, or gpus = 8."
        )
    if not (machine := _cheapest(offered, asked)):
        largest = max(offered, key=lambda machine: (machine.gpus, machine.memory))
        raise WrongOption(
            "No known machine has all that it asks for",
            f"The largest is {largest}.",
            "Ask for less, or name a machine_type.",
        )
    return machine


def _named(name: str, asked: Resources, gpus: int, kind: str) -> Machine:
    if not re.fullmatch(r"[a-z][a-z0-9]*(?:-[a-z0-9]+)+", name):
        raise WrongOption(f"{name[:80]} is not a machine type", hint="Write it as n2-highmem-8.")
    offered = [machine for machine in (*_MACHINES, *_N1) if machine.type == name]
    unlisted = Machine(name, gpus=gpus, gpu_type=kind)
    if not offered and (not gpus or (Machine(name).needs_drivers and kind not in ATTACHED_GPUS)):
        return unlisted
    if not offered and name.startswith("n1-") and kind in ATTACHED_GPUS:
        return unlisted
    if machine := _cheapest([machine for machine in offered if kind in ("", machine.gpu_type)], asked):
        return machine
    raise WrongOption(
        f"The machine type {name} does not have the CPUs, memory and GPUs that it asks for",
        hint="Ask for less, or leave out machine_type to get one that does.",
    )


def _cheapest(machines: list[Machine], asked: Resources) -> Machine | None:
    fitting = (
        machine
        for machine in machines
        if machine.cpus >= (asked.cpus or 0)
        and machine.memory >= (asked.memory or 0)
        and machine.gpus >= (asked.gpus or 0)
    )
    return min(
        fitting, key=lambda each: (each.gpus, each.cpus * _CPU_PRICE + each.memory / _GIB), default=None
    )
