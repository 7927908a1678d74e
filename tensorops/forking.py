"""Makes a fork wait for imports in other threads, whose locks would deadlock the child."""

import logging  # noqa: F401
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

# Fork hooks run in reverse order of registration. Those of `logging` and of the thread pool take
# locks that an import needs, so they are registered first, to run after the wait.
with suppress(RuntimeError):  # the interpreter is exiting
    import concurrent.futures.thread  # noqa: F401

_condition = threading.Condition()
_busy_thread_ids: list[int] = []


@contextmanager
def delay_fork() -> Iterator[None]:
    """Return a context during which a fork in another thread waits.

    Threads do not exclude each other, since a mutex could deadlock with the import locks.
    """
    with _condition:
        _busy_thread_ids.append(threading.get_ident())
    try:
        yield
    finally:
        with _condition:
            _busy_thread_ids.remove(threading.get_ident())
            _condition.notify_all()


def _wait_for_other_threads() -> None:
    _condition.acquire()
    _condition.wait_for(lambda: set(_busy_thread_ids) <= {threading.get_ident()})


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_wait_for_other_threads,
        after_in_parent=_condition.release,
        after_in_child=_condition.release,
    )
