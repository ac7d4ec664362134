#!/bin/sh
#SBATCH --job-name=dataset
#SBATCH --time=1
#SBATCH --output=dataset-%j.out
exec "$PYTHON" -u dataset.py
