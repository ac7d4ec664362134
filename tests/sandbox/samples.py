"""Jobs that make the sandbox look like somebody's working day."""

from dataclasses import dataclass
from pathlib import Path

from tests.sandbox.sandbox import Sandbox
from tests.sandbox.waiting import wait_until

ODD_NAME = "train|a [/x] é"
ODD_FOLDER = "it's a run"

TRAIN = r"""#!/bin/bash
#SBATCH --partition=gpu --gres=gpu:2 --cpus-per-task=4 --mem=16G --time=04:00:00
mkdir -p metrics checkpoints
echo 'epoch,loss,accuracy' >metrics/train.csv
printf '\e[1mFine-tuning on %s\e[0m with 2 GPUs, batch size 256\n' "$SLURMD_NODENAME"
printf '\e[33mWARNING\e[0m 14 images are unreadable and were left out\n'
full='████████████████████'
for ((epoch = 1; epoch <= 600; epoch++)); do
  for ((step = 1; step <= 20; step++)); do
    printf '\repoch %3d |\e[36m%s\e[0m%*s| %3d%%' $epoch "${full:0:step}" $((20 - step)) '' $((step * 5))
    # The first epochs pass at once, so that there is something to look at.
    ((epoch > 8)) && sleep 0.5
  done
  loss=$((180 + 9000 / (epoch + 3))) accuracy=$((940 - 2400 / (epoch + 3)))
  loss=$(printf '%d.%03d' $((loss / 1000)) $((loss % 1000)))
  printf '  loss \e[1m%s\e[0m  accuracy \e[32m0.%d\e[0m\n' $loss $accuracy
  echo "$epoch,$loss,0.$accuracy" >>metrics/train.csv
  if ((epoch % 4 == 0)); then
    checkpoint=checkpoints/epoch-$(printf %03d $epoch)
    mkdir "$checkpoint"
    head -c 256K /dev/urandom >"$checkpoint/weights.pt"
    echo "{\"epoch\": $epoch, \"loss\": $loss}" >"$checkpoint/state.json"
    printf '\e[34mINFO\e[0m saved %s\n' "$checkpoint"
  fi
done
"""

SWEEP = r"""#!/bin/bash
#SBATCH --array=0-39%4 --time=00:30:00 --output=logs/%x-%A_%a.out
task=$SLURM_ARRAY_TASK_ID
echo "trial $task: learning rate $((task + 1))e-4"
if ((task % 7 == 2)); then
  echo 'FloatingPointError: the loss is NaN at step 120' >&2
  exit 1
fi
for ((fold = 1; fold <= 5; fold++)); do
  ((task >= 4)) && sleep 20
  echo "fold $fold of 5: accuracy 0.$((850 + (task * 13 + fold * 7) % 90))"
done
mkdir -p results
echo "{\"trial\": $task}" >"results/$task.json"
"""

EVALUATE = """#!/bin/bash
#SBATCH --time=00:20:00
echo "Evaluating $(ls checkpoints | tail -n 1)"
"""

ALIGN_READS = r"""#!/bin/bash
#SBATCH --cpus-per-task=8 --mem=32G --time=06:00:00
echo 'Loading the reference genome'
echo 'Aligning sample 1 of 12'
cat >&2 <<'END'
Traceback (most recent call last):
  File "align.py", line 58, in <module>
    reads = open_reads(sample)
FileNotFoundError: [Errno 2] No such file or directory: 'reads/S02_R1.fastq.gz'
END
exit 1
"""

PREPARE = r"""#!/bin/bash
#SBATCH --cpus-per-task=2 --time=01:00:00
mkdir shards
for shard in 0 1 2 3; do
  seq $((shard * 5000)) $((shard * 5000 + 4999)) >shards/part-$shard.txt
  echo "wrote shards/part-$shard.txt"
done
printf '\e[32mDone:\e[0m 20000 records in 4 shards\n'
"""

SIMULATE = """#!/bin/bash
#SBATCH --nodes=2 --ntasks=8 --time=1-00:00:00
for ((step = 0; step < 40000; step++)); do
  echo "step $((step * 500))  T 300.$((step * 37 % 10)) K  energy -48$((200 + step * 53 % 90)) kJ/mol"
  ((step < 10)) || sleep 2
done
"""


@dataclass(frozen=True)
class Sample:
    cluster: str
    job_id: str
    folder: Path


def submit_samples(sandbox: Sandbox) -> dict[str, Sample]:
    """Submit the samples and return them by job name, once each has reached its typical state."""
    samples: dict[str, Sample] = {}

    def submit(cluster: str, name: str, script: str, folder: Path, *options: str) -> Sample:
        # From a file, so that the folder has a script to look at and to submit again.
        path = sandbox.user.write(folder / f"{name if name != ODD_NAME else 'train'}.sbatch", script)
        argv = ["sbatch", "--parsable", f"--job-name={name}", *options, path.name]
        samples[name] = Sample(cluster, sandbox.run(cluster, *argv, cwd=folder).strip(), folder)
        return samples[name]

    prepare = submit("alpha", "prepare-data", PREPARE, sandbox.folder("dataset"))
    train = submit("alpha", "finetune-vit", TRAIN, sandbox.folder("vit"))
    submit("alpha", "evaluate", EVALUATE, train.folder, f"--dependency=afterok:{train.job_id}")
    sweep_folder = sandbox.folder("sweep")
    sandbox.run("alpha", "mkdir", "logs", cwd=sweep_folder)
    sweep = submit("alpha", "lr-sweep", SWEEP, sweep_folder)
    align = submit("beta", "align-reads", ALIGN_READS, sandbox.folder("genome"))
    odd = submit("beta", ODD_NAME, TRAIN, sandbox.folder(ODD_FOLDER))
    simulate = submit("beta", "md-lysozyme", SIMULATE, sandbox.folder("lysozyme"))

    sandbox.wait_for(prepare.cluster, prepare.job_id, "COMPLETED")
    sandbox.wait_for(align.cluster, align.job_id, "FAILED")
    sandbox.wait_for(sweep.cluster, f"{sweep.job_id}_2", "FAILED")
    sandbox.wait_for(sweep.cluster, f"{sweep.job_id}_7", "RUNNING")
    sandbox.wait_for(simulate.cluster, simulate.job_id, "RUNNING")
    for sample in (train, odd):
        wait_until((sample.folder / "checkpoints/epoch-008/state.json").exists, what="a sample's checkpoint")
    return samples
