"""All that can be said of one job, asked once."""

from slurmtui.errors import SlurmtuiError
from slurmtui.model.explanation import Explanation
from slurmtui.model.job_report import explain
from slurmtui.services.explaining import Explainer
from slurmtui.services.jobs import Target


async def explain_target(target: Target) -> tuple[Explanation, tuple[str, ...]]:
    """With notes on what is missing. A failure to find the cause does not cost the rest."""
    summary = target.summary
    try:
        return await Explainer().explain(target.cluster, summary, target.tasks), target.notes
    except SlurmtuiError as error:
        return Explanation(headline=explain(summary)), (*target.notes, error.title)
