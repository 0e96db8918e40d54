"""The options that control output."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from nearkin.cli.options.groups import make_flag

JsonOption = Annotated[bool, make_flag("--json", "Print JSON.")]
ForceOption = Annotated[bool, make_flag("--force", "Overwrite a file that is not an earlier output of this kind.")]
ReportOption = Annotated[Path | None, typer.Option(metavar="FILE", help="Write an HTML report.")]
PicturesOption = Annotated[
    bool, make_flag("--pictures/--no-pictures", "Store thumbnails beside a k-NN model's image features, for draw.")
]
NamesOption = Annotated[
    bool, make_flag("--names/--no-names", "Store a k-NN model's file names, identifiers and original values.")
]
TreeFormatOption = Annotated[
    Literal["text", "rules", "dot"],
    typer.Option("--format", metavar="NAME", help="Print a tree as text, rules, or dot for Graphviz."),
]
DepthOption = Annotated[int | None, typer.Option(metavar="N", min=1, help="Print only a tree's first N levels.")]
