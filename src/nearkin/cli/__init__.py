"""The command line's entry point. It imports almost nothing, so that Ctrl-C is handled from the start."""

import gc
import os
import sys

lazy from nearkin.cli.application import run

# The statuses that a shell reports for SIGINT and SIGPIPE.
EXIT_INTERRUPTED = 130
EXIT_BROKEN_PIPE = 141

# Imports create about a million objects and no garbage. Collecting less often saves a tenth of a short command.
GC_THRESHOLD = 200_000


def main() -> None:
    try:
        gc.set_threshold(GC_THRESHOLD)
        encoding = None if sys.stdout.isatty() else "utf-8"
        sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")  # type: ignore[union-attr]
        status = run()
    except KeyboardInterrupt:
        status = EXIT_INTERRUPTED
    if status in (EXIT_INTERRUPTED, EXIT_BROKEN_PIPE):
        os._exit(status)  # without joining other threads or flushing the closed pipe
    if "torch" not in sys.modules:  # Triton, which it imports, reports uncollected objects as leaks
        gc.freeze()  # skips the collection at exit
    sys.exit(status)
