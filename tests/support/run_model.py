"""Drives runs through a random order of events on a simulated Slurm, and compares slurmtui with the truth."""

import asyncio
import random
from dataclasses import dataclass, field
from functools import partial

from slurmtui.cli.following import Follower
from slurmtui.errors import ActionFailed
from slurmtui.model.change import Change, Verb
from slurmtui.model.job import State
from slurmtui.model.snapshot import DEFAULT_WINDOW
from slurmtui.services.jobs.actions import act
from slurmtui.services.jobs.lookup import describe, load_snapshot, take_snapshot
from slurmtui.services.jobs.table import JobTable
from slurmtui.services.notifications.channels import NotificationChannel
from slurmtui.services.submit.job_source import spec_from_file
from slurmtui.services.submit.request import PlanRequest
from slurmtui.services.submit.rerun import prepare_rerun
from slurmtui.services.submit.submitter import Submitter
from slurmtui.services.watch import Watch
from tests.support.simulated_site import simulate
from tests.support.simulated_slurm import ACTIVE, FIRST_ID

LOST = "A result is neither on the cluster nor on the laptop"
FALSE_SUCCESS = "Success was reported, though not every task succeeded"
NOT_PULLED = "A completed task's result never reached the laptop"

_STEPS = 45
_OTHER_SCRIPT = '#!/bin/sh\n[ "$ENDING" = completes ]\n'
_PULLS = {"{out}": ("loss", "weights"), "{out}/*.csv": ("loss",), "summary.txt": ("summary",)}


class Fault(AssertionError):
    pass


@dataclass
class Submit:
    """One submit or rerun, as the user meant it."""

    tag: str
    pull: list[str]
    task_count: int = 0
    replaces: "Submit | None" = None
    """For a rerun of failed tasks, the submit whose folder of results it shares."""
    is_recorded: bool = True
    attempts: dict = field(default_factory=dict)
    """For each task that wrote files, by its array and index: the task's number, and its mark in them."""


def run_model(seed, folder):
    """Raises Fault, with the steps that led to it."""
    simulate(lambda site: Model(seed, site).run(), folder)


class Model:
    def __init__(self, seed, site):
        self.random = random.Random(seed)
        self.site, self.slurm, self.laptop, self.log = site, site.slurm, site.laptop, site.log
        self.log(f"SLURMTUI_SEED={seed}")
        self.slurm.lag = self.random.choice([0, 3, 20])
        self.state_was_full = False
        self.cancelled_unseen = set()
        self.submits = []
        self.written = {}
        """What jobs last wrote to each path."""
        self.watch = None
        self.followers = []
        self.faults = []

    async def run(self):
        weights = {
            self.advance_a_task: 14,
            self.let_time_pass: 6,
            self.look: 6,
            self.start_or_stop_watch: 4,
            self.toggle_accounting: 3,
            self.cancel: 2,
            self.rerun: 3,
            self.submit: 0.5,
            self.delete_history: 1,
            self.toggle_full_disk: self.random.choice([0, 0, 2]),
            self.reuse_ids: self.random.choice([0, 0, 2]),
        }
        try:
            for step in [self.submit, *self.random.choices(list(weights), list(weights.values()), k=_STEPS)]:
                await (step() if self.slurm.arrays else self.submit())
                await asyncio.sleep(self.random.choice([0, 1, 3]))
                self.check_nothing_is_lost()
            await self.wind_down()
        finally:
            await self.stop_clients()
        self.check_nothing_is_lost()
        self.check_all_is_pulled(self.submits)

    # On the cluster

    async def advance_a_task(self):
        if not (records := self.slurm.running + self.slurm.startable):
            return
        record = self.random.choice(records)
        if record.state == "PENDING":
            record = self.slurm.start(record)
            self.log(f"{record.id} starts")
            if self.random.random() < 0.4:
                return
        ending = self.random.choices(["completes", "fails at once", "fails late"], [14, 1, 1])[0]
        mark = f"attempt {len(self.site.steps)}."
        new_files = self.site.finish(record, ending, mark)
        self.written |= new_files
        outs = [path.parent.name for path in new_files if path.name == "loss.csv"]
        if outs and (submit := self.submit_of(record.array)):
            submit.attempts[record.array, record.indexes[0]] = outs[0], mark

    async def let_time_pass(self):
        seconds = self.random.choice([10, 70, 320, 320, 700])
        self.log(f"{seconds} s pass")
        await asyncio.sleep(seconds)

    async def toggle_accounting(self):
        self.slurm.set_accounting(up=not self.slurm.accounting_is_up)
        self.log(f"accounting is {'back' if self.slurm.accounting_is_up else 'down'}")

    async def reuse_ids(self):
        self.slurm.next_id = FIRST_ID
        self.log("ids start again")
        if self.random.random() < 0.5:
            argv = ["sbatch", "--job-name=other", "--array=0-1", "other.sh"]
            self.log(f"sbatch makes {self.slurm.sbatch(argv, _OTHER_SCRIPT, str(self.site.home)).id}")

    # On the laptop

    async def stop_clients(self):
        for process in filter(None, [self.watch, *self.followers]):
            await process.end()
        self.watch, self.followers = None, []

    async def submit(self):
        choose = self.random.choice
        pull = choose([["{out}"], ["{out}/*.csv"], ["{out}", "summary.txt"], ["summary.txt"]])
        count, cap = choose([2, 3, 4, 6, 9]), choose([1, 2, 4])
        tasks = (
            {"resources": {"array": f"0-{count - 1}%{cap}"}}
            if count <= 4
            else {"sweep": {"parameters": {"seed": list(range(count))}} | choose([{}, {"max_running": cap}])}
        )
        results = {"pull": pull, "clean_up": self.random.random() < 0.8}
        path = self.site.job_file(results=results, **tasks)

        async def request(cluster, submit):
            return PlanRequest(spec=await spec_from_file(path), tag=submit.tag)

        await self.send(f"submit {tasks} {results}", request, pull)

    async def rerun(self):
        array = self.random.choice(self.slurm.arrays)
        only_failed = self.random.random() < 0.7
        # With the id of an earlier job in its folder, the job itself would write over that one's {out}.
        self.slurm.next_id = max(self.slurm.next_id, *(each.id + 1 for each in self.slurm.arrays))

        async def request(cluster, submit):
            again = await prepare_rerun(await describe(cluster, str(array.id)))
            origin = again.origin(only_failed=only_failed, more=False)
            if again.uncertainties:
                raise ActionFailed("It is not known exactly how it was submitted")
            if again.part:
                before = next(each for each in self.submits if each.tag == again.part.submit)
                submit.pull = before.pull
                submit.replaces = None if origin.whole else before.replaces or before
            return PlanRequest(origin=origin, tag=submit.tag)

        await self.send(f"rerun {array.id}{' --failed' * only_failed}", request, [])

    async def send(self, what, request, pull):
        submit = Submit(
            f"20270101-000000-{len(self.submits):08}", pull, is_recorded=not self.site.state_is_full
        )
        self.submits.append(submit)
        follow, sent = self.random.random() < 0.25, asyncio.Event()
        outcomes = ["taken", "refused", "timed out", "taken, timed out"]
        self.slurm.next_submits.extend(self.random.choices(outcomes, [16, 1, 1, 1], k=3))

        async def work(workspace, cluster):
            submitter = Submitter([cluster], await request(cluster, submit), str(self.laptop.downloads))
            try:
                await submitter.submit()
                pulls = submitter.take_pulls() if follow else []
            finally:
                submit.task_count = sum(part.task_count for part in submitter.parts)
                await submitter.close()
            sent.set()
            try:
                if pulls and await Follower(workspace, submitter.submit_results, pulls).follow() == 0:
                    self.check_submit_succeeded(submit, "--follow")
                    self.check_all_is_pulled([submit])
            finally:
                for each in pulls:
                    each.release()

        cut_at = self.random.randint(1, 6) if self.random.random() < 0.3 else None
        process = self.site.start_client(what + " --follow" * follow, work, cut_at=cut_at, counting="sbatch")
        process.main.add_done_callback(lambda _: sent.set())
        self.followers.append(process)
        await sent.wait()
        self.slurm.next_submits.clear()
        self.log(f"  made {[(array.id, list(array.states)) for array in self.arrays_of(submit)]}")

    async def cancel(self):
        if not (arrays := [array for array in self.slurm.arrays if array.active]):
            return
        array = self.random.choice(arrays)
        index = self.random.choice([index for index, state in array.states.items() if state in ACTIVE])
        job_id = f"{array.id}_{index}" if self.random.random() < 0.85 else str(array.id)

        async def work(workspace, cluster):
            await act(cluster, Change(Verb.CANCEL), [(await describe(cluster, job_id)).summary])

        is_ours = self.random.random() < 0.5
        if job_id != str(array.id) and (self.site.state_is_full or not is_ours):
            self.cancelled_unseen.add((array, index))
        if is_ours:
            await self.site.command(f"cancel {job_id}", work)
        else:
            self.log(f"scancel {job_id}")
            self.slurm.cancel(job_id)

    async def look(self):
        """At all, or at one thing only, since each look leaves something in the store."""

        async def status(job_id, workspace, cluster):
            self.check_row((await describe(cluster, job_id)).summary, "status", by_id=True)

        async def jobs(take, workspace, cluster):
            snapshot = await take(cluster, DEFAULT_WINDOW)
            # `jobs` lists tasks, and so leaves out the record that says that an array may have had others.
            last = {str(array.id): self.submit_of(array) for array in self.slurm.arrays}
            of_runs = [job for job in snapshot.jobs if (each := last.get(job.array_id)) and each.is_recorded]
            self.check_grid(of_runs, take.__name__)

        ids = dict.fromkeys(str(array.id) for array in self.slurm.arrays)
        looks = [(f"status {job_id}", partial(status, job_id)) for job_id in ids]
        looks += [(take.__name__, partial(jobs, take)) for take in (take_snapshot, load_snapshot)]
        for what, work in self.random.sample(looks, self.random.choice([1, 1, len(looks)])):
            await self.site.command(what, work)

    async def start_or_stop_watch(self):
        if self.watch and not self.watch.main.done():
            self.log("watch and --follow are stopped")
            await self.stop_clients()
        else:
            await self.start_watch(self.random.choice([None, None, self.random.randint(1, 40)]))

    async def start_watch(self, cut_at=None):
        model = self

        class CheckedWatch(Watch):
            def _follow(self, group):
                snapshot = self.monitor.snapshots[0]
                # Only a run tells which tasks there are before the history has loaded.
                jobs = [job for job in snapshot.jobs if not snapshot.loading_history or model.is_of_run(job)]
                model.check_grid(jobs, "the grid")
                super()._follow(group)

        async def notify(notification):
            self.log(f"  notification: {notification.title}")
            if notification.job["state"] == "COMPLETED":
                self.check_notification(notification)

        async def work(workspace, cluster):
            await CheckedWatch(
                workspace, [NotificationChannel("test", ["end", "fail"], notify)], workspace.warn, None
            ).run()

        if self.watch:
            await self.watch.end()
        self.watch = self.site.start_client("watch", work, cut_at=cut_at)

    async def delete_history(self):
        await self.stop_clients()
        self.log("all clients are stopped, and history.sqlite3 is deleted")
        (self.laptop.state / "history.sqlite3").unlink(missing_ok=True)

    async def toggle_full_disk(self):
        self.site.state_is_full, self.state_was_full = not self.site.state_is_full, True
        self.log(f"the state folder is {'full' if self.site.state_is_full else 'writable'}")

    async def wind_down(self):
        while any(array.active for array in self.slurm.arrays):
            await self.advance_a_task()
            await asyncio.sleep(self.random.choice([1, 1, 30]))
        await self.let_time_pass()
        await self.look()
        if self.site.state_is_full:
            await self.toggle_full_disk()
        if not self.slurm.accounting_is_up:
            await self.toggle_accounting()
        if self.random.random() < 0.5:
            await self.stop_clients()
        if not self.watch or self.watch.main.done():
            await self.start_watch()
        await asyncio.sleep(700)
        if self.watch.main.done():
            await self.start_watch()
            await asyncio.sleep(700)
        await self.look()

    # What must hold

    def submit_of(self, array):
        return next((each for each in self.submits if each.tag in array.comment), None)

    def is_of_run(self, job):
        return any(each.is_recorded and each.tag in (job.tag or "") for each in self.submits)

    def arrays_of(self, submit):
        return [array for array in self.slurm.arrays if submit.tag in array.comment]

    def fail(self, rule, detail):
        """Raised at the next step, as a client may swallow it."""
        self.log(f"FAULT: {detail}")
        self.faults.append(f"{rule}: {detail}")

    def check_row(self, job, where, *, by_id=False):
        same_id = [array for array in self.slurm.arrays if str(array.id) == job.id]
        if job.state is not State.COMPLETED or not same_id:
            return
        # An id means the last array that had it. Only of one that it recorded must slurmtui know.
        array = same_id[-1]
        is_recorded = (submit := self.submit_of(array)) and submit.is_recorded
        if array.submit != job.submit and not (by_id and is_recorded):
            return
        # Without a run, nothing need tell of a waiting task that was cancelled behind its back.
        excused = set() if is_recorded else self.cancelled_unseen
        states = {state for index, state in array.states.items() if (array, index) not in excused}
        if states != {"COMPLETED"}:
            self.fail(FALSE_SUCCESS, f"{where} says that {job.id} completed: {array.states}")

    def check_grid(self, jobs, where):
        table = JobTable()
        list(table.update("", [job for job in jobs if job.array_id]))
        for row in table.rows:
            self.check_row(row, where)

    def check_notification(self, notification):
        same_id = [array for array in self.slurm.arrays if str(array.id) == notification.job["id"]]
        submits = [self.submit_of(array) for array in same_id]
        if len(submits) == 1 and submits[0] and submits[0].is_recorded:
            self.check_submit_succeeded(submits[0], "a notification")

    def check_submit_succeeded(self, submit, where):
        states = [state for array in self.arrays_of(submit) for state in array.states.values()]
        if states != ["COMPLETED"] * submit.task_count:
            self.fail(FALSE_SUCCESS, f"{where} says that {submit.task_count} tasks completed: {states}")

    def check_nothing_is_lost(self):
        gone = {path: text for path, text in self.written.items() if not path.exists()}
        here = set(self.site.pulled.values()) if gone else ()
        for path, text in gone.items():
            if text not in here:
                self.fail(LOST, str(path))
        if self.faults:
            raise Fault(self.faults[0])

    def check_all_is_pulled(self, submits):
        here = "".join(self.site.pulled.values())
        for submit in submits:
            later = self.submits[self.submits.index(submit) + 1 :]
            reruns = [each for each in later if each.replaces is (submit.replaces or submit)]
            # What a rerun writes takes the place of the same task's earlier result.
            replaced = {number for each in reruns for number, _ in each.attempts.values()}
            for (array, index), (number, mark) in submit.attempts.items():
                if submit.is_recorded and array.states[index] == "COMPLETED" and number not in replaced:
                    for kind in (kind for pattern in submit.pull for kind in _PULLS[pattern]):
                        # A file that was pulled and could not be noted is replaced only if the user agrees.
                        is_kept = self.state_was_full and (submit.replaces or kind == "summary")
                        if not is_kept and f"{kind} of {mark}" not in here:
                            self.fail(NOT_PULLED, f"the {kind} of {array.id}_{index}")
        if self.faults:
            raise Fault(self.faults[0])
