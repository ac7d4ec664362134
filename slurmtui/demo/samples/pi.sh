#!/bin/sh
#SBATCH --job-name=pi
#SBATCH --time=0:08
#SBATCH --output=pi-%j.out
exec "$PYTHON" -u pi.py
