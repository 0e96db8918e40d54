"""`nearkin draw`."""

from pathlib import Path
from typing import Annotated

import typer

from nearkin.runtime.errors import import_extra
lazy from nearkin.app.launch import launch_app

MODEL_HELP = "A saved model of images. Default: MNIST if it is cached, or else the bundled digits."
TAUGHT_HELP = "Store taught examples here, instead of in the user data directory."


def run_draw(
    model: Annotated[Path | None, typer.Argument(metavar="[MODEL]", help=MODEL_HELP)] = None,
    taught: Annotated[Path | None, typer.Option(metavar="DIRECTORY", file_okay=False, help=TAUGHT_HELP)] = None,
) -> None:
    """Open a window that recognizes digits as you draw them."""
    if model is not None:
        model.open("rb").close()  # report an unreadable file before any window opens
    import_extra("PySide6.QtWidgets", "app")
    launch_app(model, taught)
