"""How a scheduler's live record of a job and its history of it become one."""

from msgspec.structs import replace

from slurmtui.model.job import Job, State


def merge_record(live: Job, past: Job | None) -> Job:
    """The live record wins, as history trails it. History adds the final figures once both agree."""
    if past is None or live.active or past.state is not live.state:
        return live
    return replace(
        live,
        native_state=past.native_state,
        cpu_time=past.cpu_time,
        consumed_energy=past.consumed_energy,
    )


def settle(known: Job, past: Job) -> Job:
    """History's word on a job that has left the queue, with what only the queue knew."""
    if known.submit != past.submit:
        return past
    if known.state is past.state:
        return merge_record(known, past)
    return replace(past, stdout=past.stdout or known.stdout, stderr=past.stderr or known.stderr)


def outcome_unknown(job: Job) -> Job:
    """A job that left the queue unseen did not necessarily complete."""
    return replace(
        job, state=State.UNKNOWN, native_state=None, reason=None, note="left the queue; outcome not known yet"
    )
