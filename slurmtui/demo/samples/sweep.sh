#!/bin/sh
#SBATCH --job-name=sweep
#SBATCH --time=2
#SBATCH --array=0-11%3
#SBATCH --output=logs/task-%a.out
exec "$PYTHON" -u sweep.py "$SLURM_ARRAY_TASK_ID"
