"""."""

from slurmtui.schedulers.slurm.calls import SlurmCalls


class SlurmUsage(SlurmCalls):
    pass
