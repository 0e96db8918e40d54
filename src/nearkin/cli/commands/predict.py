"""`nearkin predict`."""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from nearkin.cli.options.data import get_table_format
from nearkin.cli.options.groups import include_options, make_flag
from nearkin.cli.options.output import ForceOption, JsonOption
from nearkin.cli.options.search import get_search_options
from nearkin.cli.output.terminal import print_batch_notes, print_notice
from nearkin.runtime.errors import InputError
from nearkin.runtime.files import write_atomically
from nearkin.workflow.outputs import OutputKind, validate_output
from nearkin.workflow.search_options import SearchOptions
lazy from nearkin.cli.output.records import TEXT_FORMATTERS, is_prediction_file, write_predictions
lazy from nearkin.data import Dataset, open_model, read_batches
lazy from nearkin.recognition.number_predictor import NumberPredictor
lazy from nearkin.search.memory_budget import parse_memory_size
lazy from nearkin.workflow.predict import BatchPredictor, PredictionBatch, PredictOptions

FORMATS_BY_SUFFIX = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".tab": "tsv",
    ".json": "json",
    ".parquet": "parquet",
    ".pq": "parquet",
}

# These promise a format that is not written. Any other suffix gets CSV, or JSON with --json.
UNSUPPORTED_SUFFIXES = frozenset(
    {".xlsx", ".xls", ".xlsm", ".xlsb", ".ods", ".feather", ".arrow", ".orc", ".avro", ".arff", ".libsvm", ".jsonl"}
    | {".ndjson", ".npy", ".npz", ".h5", ".hdf5", ".mat", ".pkl", ".pickle", ".db", ".sqlite", ".xml", ".yaml", ".html"}
    | {".pdf", ".png", ".jpg", ".jpeg", ".gz", ".bz2", ".xz", ".zst", ".zip", ".tar"}
)


def run_predict(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A file written by fit or tune.")],
    inputs: Annotated[
        list[str],
        typer.Argument(metavar="INPUT...", help="Tables, arrays, images, directories, or - for standard input."),
    ],
    explain: Annotated[bool, make_flag("--explain", "Add the neighbors, or a tree's path.")] = False,
    proba: Annotated[bool, make_flag("--proba", "Add the probability of every class.")] = False,
    reject: Annotated[
        float | None,
        typer.Option(metavar="RATE", help="Abstain on distant rows, and on this fraction of ordinary ones."),
    ] = None,
    submission: Annotated[
        bool, make_flag("--submission", "Output only the identifier and the target, under their own names.")
    ] = False,
    number: Annotated[bool, make_flag("--number", "Read each image as a row of digits.")] = False,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write a .csv, .tsv, .json or .parquet file.")
    ] = None,
    force: ForceOption = False,
    as_json: JsonOption = False,
    table_format: dict[str, Any] = include_options(get_table_format),
    search: SearchOptions = include_options(get_search_options),
) -> None:
    """Predict the labels of new input with a saved model."""
    if number and (explain or proba or submission or reject is not None):
        raise InputError("--number reads several labels per image. Omit --explain, --proba, --reject and --submission.")
    output_format = _choose_output_format(output, as_json)
    saved = open_model(model, memory=search.memory)
    predictor: BatchPredictor | NumberPredictor
    if number:
        predictor = NumberPredictor(saved)
    else:
        predictor = BatchPredictor(saved, PredictOptions(explain, proba, reject, submission, search))
        print_notice(*predictor.notes)
    output_kind = OutputKind("nearkin's predictions", lambda path: is_prediction_file(path, predictor.schema))
    validate_output(output, output_kind, [model, *inputs], force)
    with _spool_standard_input(inputs) as paths:
        memory = parse_memory_size(search.memory) if search.memory else None
        batches = read_batches(paths, predictor.schema, memory=memory, **table_format)
        predictions = _iterate_predictions(predictor, batches, add_source=len(paths) > 1 and not submission)
        if output is None:
            for text in TEXT_FORMATTERS[output_format](predictions):
                print(text, end="", flush=True)
        else:
            with write_atomically(output) as file:
                write_predictions(predictions, output_format, file)


def _choose_output_format(output: Path | None, as_json: bool) -> str:
    suffix = output.suffix.lower() if output else ""
    if suffix in UNSUPPORTED_SUFFIXES:
        raise InputError(f"Cannot write {output}: predict has no {suffix} output. Use .csv, .tsv, .json or .parquet.")
    output_format = FORMATS_BY_SUFFIX.get(suffix, "json" if as_json else "csv")
    if as_json and output_format != "json":
        raise InputError(f"--json conflicts with the suffix of {output}. Omit --json, or name a .json file.")
    return output_format


def _iterate_predictions(
    predictor: BatchPredictor | NumberPredictor, batches: Iterator[Dataset], add_source: bool
) -> Iterator[PredictionBatch]:
    for batch in print_batch_notes(batches):
        for predictions in predictor.iterate_predictions(batch):
            if add_source and "file" not in predictions.columns:
                sources = [batch.source] * len(predictions.columns["label"])
                predictions = replace(predictions, columns={"source": sources} | predictions.columns)
            yield predictions


@contextmanager
def _spool_standard_input(inputs: list[str]) -> Iterator[list[str]]:
    """Yield `inputs` with "-" replaced by a file that holds standard input, because readers need to seek."""
    if "-" not in inputs:
        yield inputs
        return
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        path = Path(directory, "standard input")
        with path.open("wb") as file:
            shutil.copyfileobj(sys.stdin.buffer, file)
        yield [str(path) if name == "-" else name for name in inputs]
