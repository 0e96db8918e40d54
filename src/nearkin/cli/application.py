"""The Typer application, and the conversion of exceptions to one-line messages and exit statuses."""

import errno
import logging
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated

import typer

from nearkin import __version__
from nearkin.cli import EXIT_BROKEN_PIPE
from nearkin.cli.commands.audit import run_audit
from nearkin.cli.commands.draw import run_draw
from nearkin.cli.commands.evaluate import run_evaluate
from nearkin.cli.commands.features import run_features
from nearkin.cli.commands.fit import run_fit
from nearkin.cli.commands.predict import run_predict
from nearkin.cli.commands.search import run_search
from nearkin.cli.commands.show import run_show
from nearkin.cli.commands.tree import run_tree
from nearkin.cli.commands.tune import run_tune
from nearkin.cli.options.groups import expand_option_groups, make_flag
from nearkin.cli.output.flags import register_flag
from nearkin.cli.output.terminal import print_notice
from nearkin.runtime.errors import InputError, MissingExtraError

EXIT_FAILURE = 1
EXIT_USAGE = 2

COMMANDS: dict[str, Callable[..., None]] = {
    "evaluate": run_evaluate,
    "tune": run_tune,
    "fit": run_fit,
    "predict": run_predict,
    "audit": run_audit,
    "search": run_search,
    "draw": run_draw,
    "tree": run_tree,
    "show": run_show,
    "features": run_features,
}

app = typer.Typer(
    add_completion=False, pretty_exceptions_enable=False, context_settings={"help_option_names": ["-h", "--help"]}
)
for name, function in COMMANDS.items():
    app.command(name)(expand_option_groups(function))


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print("nearkin", __version__)
        raise typer.Exit


@app.callback(invoke_without_command=True)
def _run_root(
    context: typer.Context,
    version: Annotated[
        bool, make_flag("--version", "Show the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Exact nearest-neighbor classification of images, embeddings, text and tables.

    To begin, try: nearkin evaluate digits
    """
    if context.invoked_subcommand is None:
        print(context.get_help())


class _NoticeHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_notice(record.getMessage())


@contextmanager
def _redirect_notices() -> Iterator[None]:
    """Print nearkin's log records and every library's warnings as plain lines on standard error."""
    logger = logging.getLogger("nearkin")
    handler = _NoticeHandler()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print_notice(f"Warning: {message}")
            yield
    finally:
        logger.removeHandler(handler)


def run(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status.

    Without `arguments`, Typer reads `sys.argv` and expands the wildcards that a Windows shell leaves in it.
    """
    try:
        with _redirect_notices():
            status = _invoke_command(arguments)
        sys.stdout.flush()
    except typer.TyperException as error:
        message = error.format_message().rstrip(".")
        print_notice(f"nearkin: {message}{'' if message.endswith('?') else '.'} See --help.")
        return EXIT_USAGE
    except Exception as error:
        if _is_broken_pipe(error):
            return EXIT_BROKEN_PIPE
        print_notice(f"nearkin: {_describe_error(error)}")
        return EXIT_FAILURE
    return status or 0


def _invoke_command(arguments: Sequence[str] | None) -> int | None:
    root_command = typer.main.get_command(app)
    for command in root_command.commands.values():  # type: ignore[attr-defined]
        for parameter in command.params:
            if parameter.param_type_name == "option":
                register_flag(parameter.name, parameter.opts, parameter.secondary_opts)
    return root_command.main(arguments, prog_name="nearkin", standalone_mode=False)


def _is_broken_pipe(error: Exception) -> bool:
    if not isinstance(error, OSError):
        return False
    return error.errno == errno.EPIPE or (os.name == "nt" and error.errno == errno.EINVAL and not error.filename)


def _describe_error(error: Exception) -> str:
    """Return a one-line message. If NEARKIN_DEBUG is set, raise an unexpected error again instead."""
    if isinstance(error, InputError | MissingExtraError):
        return str(error)
    if isinstance(error, OSError):
        reason = error.strerror or str(error)
        return f"{error.filename}: {reason}" if error.filename else reason
    if isinstance(error, MemoryError):
        return "out of memory. Use fewer rows (--limit-train) or smaller images (--size)."
    if os.environ.get("NEARKIN_DEBUG"):
        raise error
    return f"{type(error).__name__}: {error} (Set NEARKIN_DEBUG=1 for a traceback.)"
