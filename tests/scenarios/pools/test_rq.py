"""The manual's recipe: real RQ workers as Slurm jobs, on a Redis of the test's own."""

import shlex
import shutil
import subprocess
import sys
import tomllib
from collections import Counter
from importlib.metadata import distribution

import pytest
import tomli_w
from redis import Redis
from rq import Queue

from tests.sandbox import wait_until
from tests.sandbox.ports import LOOPBACK, Ports, accepts
from tests.support.pools import QUICK, await_rounds, pool_file, rq_recipe, running, set_backlog, workers

pytestmark = pytest.mark.long

PACKAGES = ("rq", "redis", "click", "croniter", "python-dateutil", "async-timeout")
TASKS = """\
import os, time
from rq import get_current_job

def work(number, gate=None):
    redis = get_current_job().connection
    redis.rpush("begun", number)
    redis.blpop(gate) if gate else time.sleep(0.15)
    redis.rpush("done", number)
    redis.sadd("workers", os.environ["SLURM_JOB_ID"])
"""


@pytest.fixture
def redis_url(sandbox, tmp_path):
    ports = Ports()
    port = ports.take()
    argv = ["redis-server", "--bind", LOOPBACK, "--port", str(port), "--save", ""]
    with subprocess.Popen(argv, cwd=tmp_path, stdout=subprocess.DEVNULL) as server:
        try:
            wait_until(lambda: accepts(port), what="Redis")
            yield f"redis://{LOOPBACK}:{port}"
        finally:
            server.kill()
            ports.release()


@pytest.fixture(scope="module")
def team(sandbox):
    """A user with RQ in a venv on the system's Python, since ours may lie where they cannot read."""
    user = sandbox.add_user(files={"project/tasks.py": TASKS, "project/careful.py": rq_recipe("careful.py")})
    venv = user.home / "venvs/rq"
    sandbox.run("alpha", "/usr/bin/python3", "-m", "venv", "--without-pip", venv, user=user)
    (packages,) = venv.glob("lib/*/site-packages")
    for name in PACKAGES:
        installed = distribution(name)
        for top in {file.parts[0] for file in installed.files} - {"..", "__pycache__"}:
            shutil.copytree(installed.locate_file(top), packages / top)
    (venv / "bin/rq").write_text(f"#!{venv}/bin/python\nfrom rq.cli import main\nmain()\n")
    subprocess.run(["chown", "-hR", user.name, venv], check=True)
    (venv / "bin/rq").chmod(0o755)
    sandbox.add_alias("team", sandbox.servers["alpha"], user=user)
    return user


def test_200_tasks_in_bursts_each_complete_once(sandbox, laptop, team, redis_url):
    laptop.configure(alpha={"host": "team"})
    laptop.file("backlog.py", rq_recipe("backlog.py"))
    recipe = tomllib.loads(rq_recipe("pool.toml")) | QUICK | {"grow_after": 1, "shrink_after": 1}
    recipe["backlog"] = recipe["backlog"].replace("python", shlex.quote(sys.executable))
    recipe["worker"]["environment"]["variables"]["REDIS_URL"] = redis_url
    file = laptop.file("pool.toml", tomli_w.dumps(recipe))
    redis = Redis.from_url(redis_url)
    queue, tasks, sizes = Queue(connection=redis), [], []

    def burst(size):
        tasks.extend(queue.enqueue("tasks.work", len(tasks)) for _ in range(size))

    def size():
        sizes.append(len(workers(sandbox, "rq", team)))
        return sizes[-1]

    with running(laptop, file, env={"REDIS_URL": redis_url}) as pool:
        pool.see("Backlog 0; workers: none")
        assert size() == 0
        burst(60)
        pool.until(lambda: size() == 4)
        for _ in range(2):
            pool.until(lambda: size() >= 0 and redis.llen("done") == len(tasks))
            asked = pool.said.count("to exit")
            pool.see("to exit", asked + 1)
            # Each is handed to a worker that has been asked to leave, as long as one still listens.
            burst(40)
        pool.until(lambda: redis.llen("done") == len(tasks) and size() == 0)
        burst(60)
        pool.until(lambda: size() == 4)
        pool.until(lambda: size() == 0 and redis.llen("done") >= 200, 60)
        pool.interrupt()

    assert len(tasks) == 200 and max(sizes) == 4
    for record in ("begun", "done"):
        assert Counter(map(int, redis.lrange(record, 0, -1))) == Counter(range(200))
    assert {task.get_status() for task in tasks} == {"finished"}
    used = [each.decode() for each in redis.smembers("workers")]
    assert len(used) > 4 and "crashed" not in pool.said
    assert {sandbox.wait_for("alpha", each, "COMPLETED", "FAILED") for each in used} == {"COMPLETED"}


def test_plain_rq_finishes_its_task_though_the_pool_is_killed_and_forgets(sandbox, laptop, team, redis_url):
    """A second SIGTERM, or one for the task's own process, would end the task."""
    laptop.configure(alpha={"host": "team"})
    redis = Redis.from_url(redis_url)
    task = Queue(connection=redis).enqueue("tasks.work", 7, "gate")
    worker = {
        "command": f"cd project && rq worker --url {redis_url} | cat\necho over",
        "environment": {"venv": "~/venvs/rq"},
    }
    file = pool_file(laptop, "plain", worker, backlog=1)
    with running(laptop, file) as pool:
        pool.until(lambda: redis.llen("begun"))
        (job,) = workers(sandbox, "plain", team)
        set_backlog(laptop, 0)
        pool.until(
            lambda: any(redis.hget(key, "shutdown_requested_date") for key in redis.smembers("rq:workers"))
        )
    with running(laptop, file) as pool:
        pool.see("Backlog 0; workers: 1 leaving")
        await_rounds(laptop, 1)
        assert "Asked" not in pool.said
    shutil.rmtree(laptop.state / "pools")
    with running(laptop, file) as pool:
        pool.see(f"Asked alpha:{job} to exit")
        await_rounds(laptop, 2)
        redis.rpush("gate", "open")
        # Not for the job's end, as RQ can hang on its way out.
        pool.until(lambda: task.get_status() == "finished" and not redis.scard("rq:workers"))
    assert redis.lrange("done", 0, -1) == [b"7"]
    log = (team.home / f"slurm-{job}.out").read_text()
    assert log.count("asking the worker to exit") == 1 and "cold" not in log
