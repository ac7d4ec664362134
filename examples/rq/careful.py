"""An RQ worker that loses no task when it is asked to leave. Put it in the workers' folder on the cluster.

Plain `rq worker` also finishes a running task after SIGTERM. But while it counts as idle it stops at once,
even if Redis has just handed it a task, which then never runs.
"""

import rq


class Worker(rq.Worker):
    """Leaves only between tasks."""

    leaving = False

    def request_stop(self, signum, frame):
        self.leaving = True

    def dequeue_job_and_maintain_ttl(self, timeout, max_idle_time=None):
        while not self.leaving:
            if taken := super().dequeue_job_and_maintain_ttl(1, 1):
                return taken
        return None

    def unsubscribe(self):
        """Does nothing, since RQ 3.1.0 with redis-py 8.2.1 sometimes hangs here on its way out."""
