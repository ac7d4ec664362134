"""Asks for confirmation before jobs are changed, and reports the outcome."""

from collections.abc import Callable, Collection, Sequence

from textual.content import Content
from textual.dom import DOMNode

from slurmtui.base.text import counted, first_few, printable
from slurmtui.errors import SlurmtuiError, UsageError
from slurmtui.model.change import SIGNALS, Change, Verb, signal_change, time_limit_change
from slurmtui.model.job import Job
from slurmtui.services.explain import Explainer
from slurmtui.services.jobs.actions import (
    Chosen,
    Effect,
    Outcome,
    applies_to,
    cost_of,
    job_label,
    refuse_if_unable,
    summarise_outcomes,
    tasks_affected,
    why_not,
)
from slurmtui.services.monitor import Monitor
from slurmtui.tui.dialogs.pages import Page
from slurmtui.tui.dialogs.questions import Ask, Confirm
from slurmtui.tui.pane import Selection
from slurmtui.tui.theme import Tone, line
from slurmtui.tui.toasts import toast

MAX_JOBS = 20_000

_TONES: dict[Effect, Tone] = {Effect.FAILED: "bad", Effect.UNDER_WAY: "warning", Effect.NOT_NEEDED: "muted"}


class Changes:
    """Cancels, holds, requeues and otherwise changes the chosen jobs, after the user confirms."""

    def __init__(
        self,
        owner: DOMNode,
        monitor: Monitor,
        when_confirmed: Callable[[], None],
        unlisted: Callable[[], Sequence[Job]],
        results_key: str,
    ) -> None:
        """`unlisted` gives the tasks of the chosen runs that no cluster lists."""
        self._unlisted = unlisted
        self._owner = owner
        self._monitor = monitor
        self._when_confirmed = when_confirmed
        self._results_key = results_key
        self._outcomes: list[Outcome] = []

    def hold_or_release(self, chosen: Chosen) -> None:
        records = [job for _, records in chosen for job in records]
        release = any(job.held for job in records) and not any(applies_to(Verb.HOLD, job) for job in records)
        self.offer(Change(Verb.RELEASE if release else Verb.HOLD), chosen)

    def requeue(self, chosen: Chosen, named: Collection[str]) -> None:
        """Offers to requeue the jobs.

        A finished task runs again only if its ref is in `named`, and not because a filter let it pass.
        """
        spared = {
            job.ref: job for job, _ in chosen if job.array_id and not job.active and job.ref not in named
        }
        outcomes = [Outcome(ref, *why_not(Verb.REQUEUE, [job])) for ref, job in spared.items()]
        self.offer(
            Change(Verb.REQUEUE),
            [(job, records) for job, records in chosen if job.ref not in spared],
            spared=outcomes,
        )

    def signal(self, chosen: Chosen) -> None:
        self._ask(
            Verb.SIGNAL,
            chosen,
            Ask("Send a signal", f"One of {', '.join(SIGNALS)}", signal_change, SIGNALS[0]),
        )

    def set_time_limit(self, chosen: Chosen) -> None:
        text = "The new limit, such as 90m, 2h or 1-12:00:00. Most sites let you only lower it."
        self._ask(Verb.SET_TIME_LIMIT, chosen, Ask("Time limit", text, time_limit_change))

    async def fix(self, selection: Selection, explainer: Explainer, resubmit: Callable[[Job], None]) -> None:
        """Offers the change that lets a stuck job start, or else opens it for editing and resubmitting."""
        job = selection.job
        if not job.never_starts:
            toast(self._owner, f"{job.ref} is not stuck in the queue, so there is nothing to fix")
            return
        try:
            found = await explainer.explain(
                selection.cluster, job, [record for record in selection.own_records if record.active]
            )
        except SlurmtuiError as error:
            toast(self._owner, str(error), "warning")
            return
        if found.fix:
            self.offer(found.fix, [(job, selection.own_records or [job])], found.facts)
        else:
            toast(
                self._owner,
                "\n".join([*found.facts, f"Correct its options and submit it again, then cancel {job.ref}."]),
                "warning",
            )
            resubmit(job)

    def offer(
        self, change: Change, chosen: Chosen, explanation: Sequence[str] = (), spared: Sequence[Outcome] = ()
    ) -> None:
        """Asks the user to confirm a change, then makes it. `explanation` is shown above the question."""
        if not (split := self._split_affected(change.verb, chosen, spared)):
            return
        affected, left_alone = split
        names = [printable(job_label(job, tasks)) for job, tasks in affected[:8]]
        if len(affected) == 1:
            lines = [f"{change.wording(names[0])}?"]
        else:
            tasks = sum(tasks for _, tasks in affected)
            extent = f" ({counted(tasks, 'task')} in all)" if tasks != len(affected) else ""
            lines = [f"{change.wording(counted(len(affected), 'job'))}{extent}?", ""]
            lines += [f"  {name}" for name in first_few(names, 8, len(affected))]
        if cost := cost_of(change.verb, chosen):
            lines += ["", cost]
        if left_alone:
            lines += ["", f"Skipped: {summarise_outcomes(left_alone)}"]
        rest = first_few([f"Part of the run is left as it is: {job.note}" for job in self._unlisted()], 3)
        lines += ["", *rest] if rest else []
        title = change.verb.removesuffix(" of").capitalize()
        question = Confirm(
            f"{title} job{'s' if len(affected) > 1 else ''}" if title.isalpha() else title,
            "\n".join([*explanation, "", *lines] if explanation else lines),
            "Yes",
            "No",
        )

        def proceed(agreed: bool | None) -> None:
            if agreed:
                self._when_confirmed()
                self._owner.run_worker(self._act(change, [job for job, _ in affected], left_alone, rest))

        self._owner.app.push_screen(question, proceed)

    def show_results(self) -> None:
        worst_first = sorted(self._outcomes, key=lambda outcome: outcome.effect is Effect.DONE)
        lines = [line(str(outcome), _TONES.get(outcome.effect, "plain")) for outcome in worst_first[:1000]]
        if len(worst_first) > len(lines):
            lines.append(line(f"The rest: {summarise_outcomes(worst_first[len(lines) :])}"))
        text = Content("\n").join(lines) or line("No job has been changed yet.", "muted")
        self._owner.app.push_screen(Page("Result of the last action", lambda: text))

    def _ask(self, verb: Verb, chosen: Chosen, question: Ask[Change]) -> None:
        def proceed(change: Change | None) -> None:
            if change:
                self.offer(change, chosen)

        if self._split_affected(verb, chosen):
            self._owner.app.push_screen(question, proceed)

    def _split_affected(
        self, verb: Verb, chosen: Chosen, spared: Sequence[Outcome] = ()
    ) -> tuple[list[tuple[Job, int]], list[Outcome]] | None:
        """Returns the jobs that the verb would change, with their task counts, and the others' outcomes.

        If it would change none, shows a warning and returns None.
        """
        refusals = {}
        for cluster in {job.cluster for job, _ in chosen}:
            try:
                refuse_if_unable(self._monitor.workspace.cluster(cluster), verb)
            except SlurmtuiError as error:
                refusals[cluster] = error
        affected, unaffected, left_alone = [], [], list(spared)
        for job, records in chosen:
            if job.cluster in refusals:
                left_alone.append(
                    Outcome(job.ref, Effect.FAILED, f"was not changed: {refusals[job.cluster].title}")
                )
            elif tasks := tasks_affected(verb, job, records):
                affected.append((job, tasks))
            else:
                unaffected.append((job, records))
        # The other jobs of a run that is changed are no more skipped than an array's finished tasks are.
        runs = {job.run for job, _ in affected if job.run}
        left_alone += (
            Outcome(job.ref, *why_not(verb, records))
            for job, records in unaffected
            if job.run not in runs or job.array_id
        )
        if len(affected) > MAX_JOBS:
            refusals[""] = UsageError(f"That is more than {MAX_JOBS:,} jobs at once", hint="Mark fewer.")
        elif affected:
            return affected, left_alone
        if chosen or spared:
            toast(
                self._owner,
                str(next(reversed(refusals.values()), None) or summarise_outcomes(left_alone)),
                "warning",
            )
        return None

    async def _act(self, change: Change, jobs: list[Job], left_alone: list[Outcome], rest: list[str]) -> None:
        self._outcomes = outcomes = await self._monitor.act(change, jobs) + left_alone
        failed = [str(outcome) for outcome in outcomes if outcome.effect is Effect.FAILED]
        lines = [summarise_outcomes(outcomes)]
        if len(outcomes) > 1:
            lines += [*first_few(failed, 3), f"Press {self._results_key} for each job."]
        toast(
            self._owner, "\n".join(lines + rest), "error" if failed else "warning" if rest else "information"
        )
