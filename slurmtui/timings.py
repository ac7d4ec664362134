"""The waits and timeouts that tests shorten, as one record. Any other stays beside its code."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple


class Timings(NamedTuple):
    """The waits and timeouts, all in seconds."""

    poll: float = 10
    """The interval between polls while someone is at the keyboard."""
    poll_after_action: float = 2
    first_poll_of_a_wait: float = 2
    publish: float = 0.5
    """The interval between snapshots while history loads."""
    log_quiet_after: float = 60
    """A log that has not grown for so long is read less often."""

    slurm_query: float = 60
    parsing_batch: float = 0.003
    """Parsing a reply lets the event loop run this often."""
    sbatch: float = 180
    """The timeout for sbatch, which retries a full queue for about two minutes."""
    submit_grace: float = 30
    """The time added to a submit's timeout, for the script around it."""
    submit_outcome: float = 90
    """How long to look for a job whose submit got no reply."""
    submit_lookup_interval: float = 3
    unknown_outcome: float = 60
    """How long a wait gives accounting to say how a job that left the queue ended."""
    unknown_outcome_for_notification: float = 1800
    start_in_a_job: float = 30
    """How long a command may take to start inside a running job."""

    frozen_holder: float = 3
    """How long the holder of a shared login may take to answer."""
    look_for_holder: float = 2
    """The interval at which a cluster that needs a login looks for a shared one."""
    last_borrower: float = 4
    """How long a holder that cannot go to the background waits for its borrowers, when it closes."""
    shared_session: float = 20
    """How long to wait for other processes to free a session."""
    refused_key: float = 900
    """The wait before retrying a files host that refused the key. It is long enough to get nobody banned."""
    transfer_chunk: float = 1.5
    """How long one chunk of a large file should take."""
    sftp_retries: tuple[float, ...] = (0.05, 0.1, 0.25, 0.5, 1.0)
    """The waits after a refused session. sshd frees a closed one late, and refuses another until then."""
    cloud_retries: float = 15
    """How long a call to Google Cloud is tried again."""
    cloud_log: float = 3
    cloud_files: float = 30
    """How often a VM uploads its log, and its other files."""
    webhook: float = 10
    longest_pause_after_crashes: float = 1800
    """The longest that a pool waits before it starts workers again."""


_in_use = Timings()


def timings() -> Timings:
    return _in_use


@contextmanager
def using_timings(record: Timings) -> Iterator[None]:
    """Uses these timings in the block, in the whole process, since the API runs in a thread of its own."""
    global _in_use
    before, _in_use = _in_use, record
    try:
        yield
    finally:
        _in_use = before
