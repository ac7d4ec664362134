"""A job's working directory in one round trip, from the queue or else from accounting."""

from slurmtui.remote.command import Command
from slurmtui.schedulers.slurm.records import query, split_records

# The queue's answer counts, as accounting may have an earlier job of this id.
_EITHER = """
queued=$(squeue --jobs="$1" --all --local --states=all --noheader --Format="JobArrayID:0$2,WorkDir:0$2" 2>&1)
case $queued in
  *"$2"*) printf '%s\\n' "$queued" ;;
  "" | *"Invalid job id"*)
    exec sacct --jobs="$1" --allocations --noheader --parsable --delimiter="$2" --format=JobID,WorkDir \\
      ${SLURM_CLUSTERS:+"--clusters=$SLURM_CLUSTERS"} ;;
esac
"""


def workdir_command(job_id: str, token: str) -> Command:
    return query("find-folder", job_id, token, through=_EITHER)


def parse_workdir(output: bytes, job_id: str, token: str) -> str | None:
    for record in split_records(output, token, 2):
        if record and record[0].partition("_")[0] == job_id and record[1].startswith("/"):
            return record[1]
    return None
