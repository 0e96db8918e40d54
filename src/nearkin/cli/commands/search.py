"""`nearkin search`."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

import typer

from nearkin.cli.options.data import DataArgument, get_column_options, get_table_format
from nearkin.cli.options.groups import include_options
from nearkin.cli.options.model import make_grid_options
from nearkin.cli.options.output import ForceOption
from nearkin.cli.options.search import get_search_options
from nearkin.cli.output.terminal import print_batch_notes, print_notice
from nearkin.runtime.errors import InputError
from nearkin.runtime.files import write_atomically
from nearkin.workflow.models.knn import DISTANCE_PARAMETERS
from nearkin.workflow.outputs import validate_output
from nearkin.workflow.parameters import FEATURES, PCA, SCALE, Grid, join_alternatives
from nearkin.workflow.search_options import SearchOptions
lazy from nearkin.cli.output.neighbors import NEIGHBORS_OUTPUT, WRITERS_BY_SUFFIX, NeighborWriter, format_neighbors
lazy from nearkin.data import Dataset, read_batches
lazy from nearkin.search.memory_budget import parse_memory_size
lazy from nearkin.workflow.search import NeighborSearch, read_search_data, select_single_values

SECTION = "Preprocessing"

_get_search_values = make_grid_options(
    [
        replace(FEATURES, section=SECTION, help="Such as hog, dinov2 or sentence: see nearkin features."),
        replace(SCALE, section=SECTION, help="standard (the default for mixed tables), minmax or none."),
        replace(PCA, section=SECTION),
        *DISTANCE_PARAMETERS,
    ]
)


def run_search(
    data: DataArgument,
    queries: Annotated[
        str | None, typer.Argument(metavar="QUERIES", help="Default: each row of DATA, among the other rows.")
    ] = None,
    k: Annotated[int, typer.Option("-k", metavar="N", min=1, help="The number of neighbors per query.")] = 10,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Write a .csv, .tsv, .parquet, .npz or .ivecs file."),
    ] = None,
    force: ForceOption = False,
    grid: Grid = include_options(_get_search_values),
    column_options: dict[str, Any] = include_options(get_column_options),
    table_format: dict[str, Any] = include_options(get_table_format),
    search_options: SearchOptions = include_options(get_search_options),
) -> None:
    """Find the exact nearest rows of DATA for each query. No labels are needed."""
    write_neighbors = _get_writer(output)
    input_paths = filter(None, [data, queries, column_options.get("label")])
    validate_output(output, NEIGHBORS_OUTPUT, input_paths, force)
    values = select_single_values(grid)
    format_options: dict[str, Any] = table_format | {"memory": parse_memory_size(search_options.memory)}
    dataset = read_search_data(data, column_options | format_options, values.get("features"))
    print_notice(*dataset.notes)
    if dataset.test is not None and queries is None:
        print_notice(f"Searching among the training rows. To query with the test rows, pass {data} as QUERIES too.")
    if queries is not None:
        query_batches = _require_queries(read_batches(queries, dataset.schema, **format_options), queries)
    search = NeighborSearch(dataset, k, values, search_options, excludes_self=queries is None)
    print_notice(*search.notes)
    if queries is None:
        batches = search.iterate_self_neighbors()
    else:
        batches = search.iterate_query_neighbors(print_batch_notes(query_batches))
    if output is None:
        for text in format_neighbors(batches):
            print(text, end="", flush=True)
    else:
        with write_atomically(output) as file:
            write_neighbors(batches, file)


def _get_writer(output: Path | None) -> NeighborWriter:
    suffix = output.suffix.lower() if output and output.suffix else ".csv"
    if suffix not in WRITERS_BY_SUFFIX:
        raise InputError(
            f"Cannot write {output}: search has no {suffix} output. Use {join_alternatives(WRITERS_BY_SUFFIX)}."
        )
    return WRITERS_BY_SUFFIX[suffix]


def _require_queries(batches: Iterator[Dataset], source: str) -> Iterable[Dataset]:
    """Read the first batch now, so that invalid queries fail before the features and the index are computed."""
    first_batch = next(filter(len, batches), None)
    if first_batch is None:
        raise InputError(f"{source} contains no queries.")
    return chain([first_batch], batches)
