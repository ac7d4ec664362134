"""Worker threads that cannot keep the program from quitting."""

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

Result = TypeVar("Result")

_TIME_TO_FINISH = 0.3


class _Daemons(ThreadPoolExecutor):
    """Python joins the usual executor's threads at exit, and one may hang on DNS or a dead mount."""

    def __init__(self) -> None:
        super().__init__()
        self._busy: set[threading.Thread] = set()

    def submit(self, fn: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Future[Result]:
        future: Future[Result] = Future()

        def work() -> None:
            try:
                if future.set_running_or_notify_cancel():
                    future.set_result(fn(*args, **kwargs))
            except BaseException as error:
                future.set_exception(error)
            finally:
                self._busy.discard(thread)

        thread = threading.Thread(target=work, daemon=True)
        self._busy.add(thread)
        thread.start()
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        deadline = time.monotonic() + (_TIME_TO_FINISH if wait else 0)
        for thread in self._busy.copy():
            thread.join(max(0, deadline - time.monotonic()))


def never_wait_for_threads() -> None:
    """For a front end that owns the running event loop."""
    asyncio.get_running_loop().set_default_executor(_Daemons())
