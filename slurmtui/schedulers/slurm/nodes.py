"""."""

from slurmtui.schedulers.slurm.calls import SlurmCalls


class SlurmNodes(SlurmCalls):
    pass
