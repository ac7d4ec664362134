"""."""

from slurmtui.schedulers.slurm.calls import SlurmCalls


class SlurmWaiting(SlurmCalls):
    pass
