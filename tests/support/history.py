"""Finished jobs written straight into the sandbox's accounting, as running so many would take hours."""

import time

from tests.sandbox.commands import output

FIRST_ID = 5_000_001
NEWEST_AGE = 1200
OLDEST_AGE = 6 * 86400

_COMPLETED, _FAILED = 3, 5


def fill_history(sandbox, cluster, count, user=None):
    """Replaces the user's made-up jobs with `count` that ended over six days, and returns their ids.

    The oldest comes first, and every tenth failed. A count of 0 only removes them.
    """
    user = user or sandbox.user
    ids = range(FIRST_ID, FIRST_ID + count)
    accounting_sql(
        sandbox, f"DELETE FROM {cluster}_job_table WHERE id_job >= {FIRST_ID} AND id_user = {user.uid}"
    )
    if not count:
        return []
    newest_end = int(time.time()) - NEWEST_AGE
    end = f"({newest_end} - ({count} - seq) * {OLDEST_AGE - NEWEST_AGE} DIV {count})"
    start = f"({end} - 20 - seq * 7 MOD 1800)"
    columns = {
        "id_job": f"{FIRST_ID - 1} + seq",
        "job_name": "CONCAT(ELT(1 + seq MOD 4, 'train', 'eval', 'lr', 'prep'), '-', seq MOD 250)",
        "id_user": user.uid,
        "id_group": user.gid,
        "id_assoc": f"(SELECT MIN(id_assoc) FROM {cluster}_assoc_table WHERE user = '{user.name}')",
        "state": f"IF(seq MOD 10, {_COMPLETED}, {_FAILED})",
        "exit_code": "IF(seq MOD 10, 0, 3 << 8)",
        "time_submit": f"{start} - 5",
        "time_eligible": f"{start} - 5",
        "time_start": start,
        "time_end": end,
        "timelimit": 120,
        "partition": "'batch'",
        "nodelist": f"CONCAT('{cluster}-', 1 + seq MOD 2)",
        "work_dir": f"CONCAT('{user.home}/project-', seq MOD 40)",
        # No two alike, which is the worst case for memory.
        "submit_line": "CONCAT('sbatch train.sh --seed ', seq, ' --lr 0.00', seq MOD 7)",
        "cpus_req": 2,
        # Slurm's mark for a job that is no part of a heterogeneous one.
        "het_job_offset": 0xFFFFFFFE,
        **dict.fromkeys(("tres_req", "tres_alloc"), "'1=2,2=1000,4=1'"),
        **dict.fromkeys(("id_qos", "nodes_alloc", "priority"), 1),
        **dict.fromkeys(("id_resv", "id_wckey", "het_job_id", "state_reason_prev"), 0),
    }
    names = ", ".join(f"`{name}`" for name in columns)
    values = ", ".join(map(str, columns.values()))
    accounting_sql(
        sandbox, f"INSERT IGNORE INTO {cluster}_job_table ({names}) SELECT {values} FROM seq_1_to_{count}"
    )
    return [str(number) for number in ids]


def accounting_sql(sandbox, statement):
    socket = sandbox.root / "accounting/mariadb.sock"
    return output("mariadb", "--no-defaults", f"--socket={socket}", "slurm_acct_db", "-e", statement)
