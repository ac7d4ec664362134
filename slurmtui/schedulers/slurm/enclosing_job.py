"""What must not pass to a new job or step when slurmtui itself runs inside an allocation."""

import re
from collections.abc import Mapping

# What Slurm sets for a job or a step. srun takes many for options, and a new job resets only some of them.
# The others, such as SLURM_CONF, SLURM_ACCOUNT and SLURM_MPI_TYPE, are the user's or the site's.
_SET_FOR_A_JOB = re.compile(
    r"""
    SLURM_(JOB|ARRAY_|STEP|HET_|PACK_|CPU_BIND|CPUS_|MEM_|GPU|SHARDS_|TRES_|NTASKS|TASKS_|TASK_PID|NPROCS
        |NNODES|NODE|PROCID|LOCALID|GTIDS|DIST|THREADS_PER_CORE|OVERCOMMIT|EXPORT_ENV|GET_USER_ENV|OPEN_MODE
        |CPU_FREQ|ACCTG_FREQ|NETWORK|PROFILE|CONTAINER|OOM_KILL_STEP|RESTART_COUNT|RESV_PORTS|LABELIO|PTY_
        |SRUN_|LAUNCH_|SUBMIT_|TOPOLOGY_|PRIO_PROCESS|UMASK|RLIMIT_|WORKING_CLUSTER|ARBITRARY_|PMIX?P?_M)\w*
    |SLURMD_\w+ | SBATCH_MEM_BIND\w* | SRUN_(CPUS_PER_TASK|DEBUG) | PMIX?_(?!MCA_)\w+
    """,
    re.VERBOSE,
)
_ITS_GPUS = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "ZE_AFFINITY_MASK")


def of_enclosing_job(variables: Mapping[str, str]) -> tuple[str, ...]:
    """The names of the variables to unset. None outside a job, where each is the user's own setting."""
    if not variables.keys() & {"SLURM_JOB_ID", "SLURM_JOBID"}:
        return ()
    return (*filter(_SET_FOR_A_JOB.fullmatch, variables), *_ITS_GPUS)
