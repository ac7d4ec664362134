#!/bin/sh
#SBATCH --job-name=hello
#SBATCH --time=5
#SBATCH --output=hello-%j.out
echo "Hello from job $SLURMTUI_JOB_ID on $(uname -n)."
echo "It counts to 60, unless you cancel it."
count=0
while [ $((count += 1)) -le 60 ]; do
  echo "$count"
  sleep 1
done
