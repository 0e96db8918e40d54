"""Running a function on a daemon thread, which unlike an executor's thread cannot delay the process's exit."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait

# On Windows, Ctrl-C does not interrupt a wait without a timeout.
POLL_INTERVAL_SECONDS = 0.1


def run_in_background[Result](function: Callable[..., Result], *arguments: object) -> Callable[[], Result]:
    """Start `function(*arguments)`, and return a function that waits for its result or raises its exception."""
    future: Future[Result] = Future()

    def run_function() -> None:
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)

    def wait_for_result() -> Result:
        while not future.done():
            wait([future], timeout=POLL_INTERVAL_SECONDS)
        return future.result()

    threading.Thread(target=run_function, daemon=True).start()
    return wait_for_result
