"""Prints how many RQ tasks wait and run. Put it beside the pool file, and set REDIS_URL there too."""

import os

from redis import Redis
from rq import Queue

queue = Queue(connection=Redis.from_url(os.environ["REDIS_URL"]))
print(queue.count, queue.started_job_registry.count)
