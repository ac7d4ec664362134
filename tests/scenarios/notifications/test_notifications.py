"""Notifications about real jobs, from the app and from `watch`."""

import asyncio
import json
import os
import pty
import re
import select
import signal
import sqlite3
import time
from contextlib import closing, contextmanager, suppress

import pytest

from slurmtui.services.notifications.service import send_pool_notification
from slurmtui.store.database import HISTORY
from slurmtui.store.outbox import POOLS
from tests.sandbox import wait_until
from tests.support.driver import eventually
from tests.support.notifications import ALL_EVENTS, HANG, KEEP, delivered, notify, watching, webhook  # noqa: F401
from tests.support.terminal import Terminal

# ruff: noqa: F811
WAITS = "until [ -e go ]; do sleep 0.1; done"
CRASHES = f"{WAITS}; echo 'ValueError: no <data> here' >&2; exit 3"
NAME = "<!here> [b]\x1b]0;x\a"
SHOWN = r"<!here> [b]\x1b]0;x\x07"


@pytest.fixture
def here(offline_laptop):
    return offline_laptop.configure(here={"scheduler": "process"})


def submit(laptop, body, *options, cluster="here", workdir=None):
    script = laptop.file("job.sh", f"#!/bin/sh\n{body}\n")
    folder = workdir or laptop.folder
    return laptop.run("submit", "-c", cluster, script, "--workdir", folder, "--", *options).stdout.strip()


def has_begun(laptop):
    query = "SELECT 1 FROM notice_marks WHERE name = 'since' AND cluster != ?"
    # The store may not have been made yet.
    address = f"{(laptop.state / HISTORY.file_name).as_uri()}?mode=ro"
    with suppress(sqlite3.OperationalError), closing(sqlite3.connect(address, uri=True)) as opened:
        return opened.execute(query, (POOLS,)).fetchone()


async def next_second():
    """Schedulers tell the time no more finely."""
    now = int(time.time())
    await eventually(lambda: int(time.time()) > now)


@contextmanager
def watch_process(laptop, **options):
    """Yields it with a function that gives its stdout and stderr so far."""
    log = laptop.folder / "watch.log"
    with log.open("wb") as file, laptop.start("watch", stdout=file, stderr=file, **options) as process:
        yield process, log.read_text
    assert "Traceback" not in log.read_text()
    assert "s3cr3t" not in log.read_text()


@pytest.mark.long
async def test_the_app_says_what_failed_while_it_was_closed_and_why(here, webhook):
    ref = submit(notify(here, webhook={"url": webhook.url, "log_text": True}), CRASHES, f"--job-name={NAME}")
    async with here.app((80, 24)) as user:
        await user.see("Running")
        await eventually(lambda: has_begun(here))
    await next_second()
    here.file("go", "")
    here.run("wait", ref, code=1)
    await next_second()
    async with here.app((80, 24)) as user:
        await user.see("While slurmtui was closed: 1 failed", f"{SHOWN} ({ref}) failed")
        (text,) = await eventually(lambda: webhook.accepted)
        async with here.workspace() as elsewhere:
            await send_pool_notification(elsewhere, "Workers keep crashing", "", pytest.fail)
        await user.press("r")
        await user.see("Workers keep crashing")
    assert text.startswith(rf"&lt;!here&gt; [b]\x1b]0;x\x07 ({ref}) failed after 0:0")
    assert text.endswith("\nValueError: no &lt;data&gt; here")


@pytest.mark.long
async def test_a_cancel_made_in_the_app_gives_one_toast_and_still_reaches_other_channels(here, webhook):
    notify(here, webhook={"url": webhook.url})
    ours, theirs = (submit(here, WAITS, f"--job-name={name}") for name in ("ours", "theirs"))
    async with here.app() as user:
        await eventually(lambda: has_begun(here))
        await user.go_to(ours)
        await user.press("c")
        await user.see(f"Cancel {ours}")
        await user.press("y")
        await user.see(f"{ours} cancelled")
        (text,) = await eventually(lambda: webhook.accepted)
        assert text.startswith(f"ours ({ours}) was cancelled")
        # Toasts come in order, so by the time of this one the other would have shown.
        await asyncio.to_thread(here.run, "cancel", "--yes", theirs)
        await user.press("r")
        await user.until(lambda: "was cancelled" in user.text, "a notice")
        assert f"theirs ({theirs}) was cancelled" in user.text
        assert f"ours ({ours})" not in user.text


@pytest.mark.long
@pytest.mark.parametrize("command", [(), ("watch",)], ids=["app", "watch"])
def test_the_terminal_gets_its_notification_and_bell(here, command):
    notify(here, terminal={"sequence": "osc777"}, bell={})
    ref = submit(here, CRASHES, f"--job-name={NAME}")
    ours, theirs = pty.openpty()
    received = bytearray()

    def has(text):
        while select.select([ours], [], [], 0)[0]:
            received.extend(os.read(ours, 65536))
        return text in received

    def bells():
        # Textual ends a sequence of its own with the same byte.
        return re.sub(rb"\x1b\]22;\w*\a", b"", received).count(b"\a")

    with here.start(*command, stdin=theirs, stdout=theirs, stderr=theirs, env={"TERM": "xterm"}):
        wait_until(lambda: has(b"watching" if command else b"Running"))
        wait_until(lambda: has_begun(here))
        here.file("go", "")
        here.run("wait", ref, code=1)
        os.write(ours, b"r")
        title = f"{SHOWN.replace(';', ',')} ({ref}) failed after".encode()
        wait_until(lambda: has(b"\x1b]777;notify;" + title) and has(b";ValueError: no <data> here\x1b\\"))
        wait_until(lambda: has(b"\a") and bells())
    os.close(ours)
    os.close(theirs)
    assert (bells(), received.count(b"]777;"), received.count(b"\x1b]0;x")) == (1, 1, 0)


@pytest.mark.long
async def test_a_full_disk_under_the_log_of_watch_stops_no_channel(here):
    notify(here, command=KEEP)
    with open("/dev/full", "wb") as full, here.start("watch", stdout=full, stderr=full) as process:
        for count in (1, 2):
            await eventually(lambda: has_begun(here))
            await next_second()
            submit(here, "true")
            wait_until(lambda count=count: len(delivered(here)) == count or process.poll(), 60)
        assert (process.poll(), here.crashes) == (None, "")


@pytest.mark.long
async def test_on_slurm_the_app_and_watch_together_send_each_event_once(sandbox, laptop, webhook):
    notify(laptop.configure("alpha"), events=ALL_EVENTS, webhook={"url": webhook.url}, command=KEEP)
    old = sandbox.sbatch("alpha", "exit 1")
    sandbox.wait_for("alpha", old, "FAILED")
    folder = sandbox.folder("told once")

    async def notified(job, ending):
        def arrived():
            user.app.monitor.refresh()
            return any(f"{job}) {ending}" in each["title"] for each in delivered(laptop))

        deadline = time.monotonic() + 60
        while not arrived():
            assert time.monotonic() < deadline, delivered(laptop)
            await asyncio.sleep(0.5)

    with watch_process(laptop) as (process, log):
        async with laptop.app() as user:
            await eventually(lambda: "alpha: watching" in log())
            await user.see("● alpha")
            await next_second()
            slow = sandbox.sbatch("alpha", "sleep 600", "--time=1", "--job-name=slow")
            job = sandbox.sbatch("alpha", CRASHES, "--job-name=again", "--requeue", cwd=folder)
            await notified(job, "started")
            sandbox.run("alpha", "scontrol", "requeue", job)
            user.app.monitor.refresh()
            await asyncio.to_thread(sandbox.start_requeued, "alpha", job)
            await notified(job, "started again")
            (folder / "go").touch()
            await notified(job, "failed")
            await user.see(f"again (alpha:{job}) failed")
            array = sandbox.sbatch("alpha", "exit $((SLURM_ARRAY_TASK_ID == 2))", "--array=0-5", "-J", "many")
            await notified(array, "ended: 1 of 6 tasks failed")
            huge = sandbox.sbatch("alpha", "true", "--array=0-99999", "--hold", "-J", "huge")
            await user.refresh_until_row("huge")
            sandbox.run("alpha", "scancel", huge)
            await notified(huge, "was cancelled")
            await notified(slow, "is near its time limit")
            await eventually(lambda: "is near its time limit" in log())
            await eventually(lambda: len(webhook.accepted) >= len(delivered(laptop)))
        process.send_signal(signal.SIGTERM)
        assert process.wait(5) == 130
    events = [(each["job"]["id"], each["event"]) for each in delivered(laptop)]
    assert [event for each, event in events if each == job] == ["start", "start", "fail"]
    assert [event for each, event in events if each == slow] == ["start", "limit"]
    assert [event for each, event in events if each == array and event not in ("start", "progress")] == [
        "fail"
    ]
    assert {each for each, _ in events} == {job, slow, array, huge}
    assert [each["tasks"] for each in delivered(laptop) if each["job"]["id"] == huge] == [
        {"CANCELLED": 100_000}
    ]
    assert sorted(text.partition("\n")[0] for text in webhook.accepted) == sorted(
        each["title"] for each in delivered(laptop)
    )
    assert "ValueError: no <data> here" in {each["text"] for each in delivered(laptop)}
    assert b"s3cr3t" not in (laptop.state / HISTORY.file_name).read_bytes()
    commands = [entry.text for entry in user.app.workspace.command_log.entries]
    assert commands and "s3cr3t" not in str(commands)


@pytest.mark.long
async def test_watch_pulls_both_kinds_and_sums_up_a_sweep_on_two_clusters(sandbox, laptop):
    folder = sandbox.folder("pulled")
    job = sandbox.sbatch("alpha", f"{WAITS}; echo 1 >out.csv", "-J", "single", cwd=folder)
    async with laptop.app() as user:
        await user.go_to(f"alpha:{job}")
        await user.press("D")
        await user.see("Pull when")
        await user.press("enter")
        await eventually(lambda: list(laptop.state.glob("transfers/*.json")))
    file = laptop.file(
        "sweep.toml",
        'name = "seeds"\ncommand = "echo {seed} >{out}/seed"\n'
        '[sweep.parameters]\nseed = [0, 1, 2, 3]\n[results]\npull = ["{out}"]\n',
    )
    async with watching(laptop.workspace()) as watch:
        arguments = ("submit", "-c", "alpha", "-c", "beta", file, "--workdir", sandbox.folder("sweep"))
        first, _ = (await asyncio.to_thread(laptop.run, *arguments)).stdout.split()
        (folder / "go").touch()
        await watch.until(lambda: sum("downloaded" in each for each in watch.warnings) == 3)
        await watch.until(lambda: len(watch.titles) >= 2)
        await watch.polls(2)
        assert watch.monitor.transfers.transfers == []
    assert sorted(watch.titles)[:-1] == [f"seeds ({first}) completed: 4 tasks"]
    assert (laptop.downloads / f"alpha-{job}/pulled/out.csv").read_text() == "1\n"
    assert sorted(path.read_text() for path in laptop.downloads.rglob("seed")) == [f"{n}\n" for n in range(4)]
    assert list(laptop.state.glob("transfers/*")) == []


@pytest.mark.long
def test_watch_outlasts_a_lost_connection_and_reports_what_it_missed(sandbox, laptop):
    folder = sandbox.folder("unseen")
    job = sandbox.sbatch("alpha", WAITS, "-J", "unseen", cwd=folder)
    with sandbox.link("alpha") as link:
        sandbox.add_alias("watched", link)
        with watch_process(notify(laptop.configure("watched"), command=KEEP)) as (_, log):
            wait_until(lambda: "watched: watching" in log())
            link.refuse()
            link.drop()
            wait_until(lambda: "Trying again" in log())
            (folder / "go").touch()
            sandbox.wait_for("alpha", job, "COMPLETED")
            assert delivered(laptop) == []
            link.refuse(False)
            wait_until(lambda: f"unseen (watched:{job}) completed" in log() and delivered(laptop))
    assert (log().count("Trying again"), log().count("watched: watching"), len(delivered(laptop))) == (
        1,
        2,
        1,
    )


@pytest.mark.long
def test_watch_gets_a_code_from_askpass_or_the_terminal_and_otherwise_exits(sandbox, laptop):
    with sandbox.link("mfa") as link:
        sandbox.add_alias("coded", link)
        assert "SSH_ASKPASS" in laptop.configure("coded").run("watch", code=4).stderr

        askpass = laptop.file("askpass", f"#!/bin/sh\necho {sandbox.next_code()}\n")
        askpass.chmod(0o755)
        with watch_process(laptop, env={"SSH_ASKPASS": str(askpass)}) as (process, log):
            wait_until(lambda: "coded: watching" in log())
            askpass.write_text(f"#!/bin/sh\necho {sandbox.next_code()}\n")
            link.drop()
            wait_until(lambda: log().count("coded: watching") == 2)
            askpass.write_text("#!/bin/sh\necho >>asked; exit 1\n")
            link.drop()
            assert process.wait(30) == 4
        assert (laptop.folder / "asked").read_text() == "\n"

        with Terminal(laptop.argv("watch"), size=(120, 40)) as terminal:
            terminal.see("One-time password")
            terminal.press(sandbox.next_code(), "Enter")
            terminal.see("coded: watching")
            link.drop()
            terminal.see("Log in again?")
            terminal.press("y", "Enter")
            wait_until(lambda: terminal.screen.count("One-time password") >= 2)
            terminal.press(sandbox.next_code(), "Enter")
            wait_until(lambda: terminal.screen.count("coded: watching") == 2)


def store_as_released(laptop, *notifications):
    """With only the fields that the first release wrote."""
    with closing(sqlite3.connect(laptop.state / HISTORY.file_name)) as opened, opened:
        for event, title, text in notifications:
            record = {"event": event, "title": title, "text": text, "time": time.time()}
            opened.execute(
                "INSERT INTO notices VALUES (NULL, ?, NULL, NULL, ?, ?, ?)",
                (
                    POOLS,
                    event,
                    record["time"],
                    json.dumps(record | {"job": None, "tasks": None, "late": False}),
                ),
            )


@pytest.mark.long
async def test_a_webhook_is_given_no_text_from_a_log(here, webhook):
    leaks = "echo 'OperationalError: postgres://kim:hunter2@db' >&2; exit 3"
    notify(here, webhook={"url": webhook.url}, command=KEEP)
    async with watching(here.workspace()) as watch:
        await next_second()
        for options in ((), ("--array=0-1",)):
            await asyncio.to_thread(submit, here, leaks, *options)
        await watch.until(lambda: len(webhook.accepted) == len(delivered(here)) == 2)
        assert all("exited with code 3" in text for text in webhook.accepted)
        store_as_released(here, ("pool", "workers crash", "hunter2"))
        await watch.until(lambda: len(webhook.accepted) == 3)
        store_as_released(here, *[("fail", "old failed", "hunter2")] * 6)
        await watch.until(lambda: len(webhook.accepted) == 4 and len(delivered(here)) == 9)
    assert webhook.accepted[2:] == ["workers crash", "Jobs: 6 failed" + "\n✗ old failed" * 6]
    assert "hunter2" not in str(webhook.requests)
    assert all("hunter2" in notification["text"] for notification in delivered(here))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
async def test_what_was_being_sent_when_watch_was_stopped_is_sent_by_the_next(here, webhook, number):
    once = "[ -e began ] || { touch began; while kill -0 $PPID; do sleep 0.1; done; exit 1; }"
    notify(here, webhook={"url": webhook.url}, command={"run": f"{once}; {KEEP['run']}"})
    async with watching(here.workspace()):
        await eventually(lambda: has_begun(here))
    titles = [f"job {index} failed" for index in range(10)]
    store_as_released(here, *(("fail", title, "") for title in titles))
    webhook.script = [HANG]
    with watch_process(here) as (process, _):
        wait_until(lambda: webhook.requests and (here.folder / "began").exists())
        process.send_signal(number)
        process.wait(10)
    async with watching(here.workspace()) as watch:
        await watch.until(lambda: webhook.accepted and len(delivered(here)) == 10, 15)
    assert [text.partition("\n")[0] for text in webhook.accepted] == ["Jobs: 10 failed"]
    assert [notification["title"] for notification in delivered(here)] == titles
