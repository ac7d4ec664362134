#!/bin/sh
#SBATCH --job-name=train
#SBATCH --time=45
#SBATCH --output=train-%j.out
exec "$PYTHON" -u -X utf8 train.py
