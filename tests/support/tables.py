"""Helpers for the tests of table reading."""

import pandas as pd

from nearkin.data import read_batches


def convert_to_lists(frame):
    """Return each column as a list, with None for missing values."""
    return {name: [None if pd.isna(value) else value for value in frame[name]] for name in frame}


def read_input_columns(source, schema, **options):
    batches = read_batches(source, schema, **options)
    return convert_to_lists(pd.concat([batch.X.astype(object) for batch in batches]))


def read_single_batch(source, schema, **options):
    [batch] = read_batches(source, schema, **options)
    return batch


def join_lines(*lines):
    return "".join(f"{line}\n" for line in lines)


def make_labeled_csv(labels):
    return join_lines("x,label", *(f"{row % 7},{label}" for row, label in enumerate(labels)))
