"""."""

from slurmtui.schedulers.slurm.calls import SlurmCalls


class SlurmInside(SlurmCalls):
    pass
