"""slurmtui itself, which on SIGUSR1 adds the number of its asyncio tasks to the file $TASK_COUNTS."""

import asyncio
import os
import signal

from slurmtui.cli.main import main


def count_tasks(*_):
    with open(os.environ["TASK_COUNTS"], "a") as file:
        print(len(asyncio.all_tasks()), file=file)


if __name__ == "__main__":
    signal.signal(signal.SIGUSR1, count_tasks)
    main()
