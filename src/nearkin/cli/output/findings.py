"""Printing the findings of an audit."""

import numpy as np

from nearkin.cli.output.terminal import print_line, print_table
from nearkin.data import Dataset
from nearkin.workflow.audit import AuditResult
from nearkin.workflow.duplicates import Overlap
from nearkin.workflow.formatting import truncate_text
from nearkin.workflow.naming import get_class_name, get_row_name, get_row_text

MAX_LISTED_GROUP_MEMBERS = 6
MAX_TEXT_WIDTH = 60


def print_findings(result: AuditResult, top_count: int) -> None:
    _print_suspects(result, top_count)
    print_line()
    _print_duplicates(result, top_count)
    if result.test is not None and result.overlap is not None:
        print_line()
        _print_overlap(result.train, result.test, result.overlap, top_count)


def _print_suspects(result: AuditResult, top_count: int) -> None:
    train = result.train
    if (suspects := result.suspects) is None:
        print_line("There are no class labels to check.")
        return
    rows = [
        [
            _format_row(train, suspects.rows[index]),
            _format_labels(train, suspects.rows[[index]]),
            get_class_name(suspects.suggested[index], train.schema),
            f"{suspects.support[index]:.0%}",
            f"{suspects.agreement[index]:.0%}",
        ]
        for index in range(min(top_count, len(suspects.rows)))
    ]
    title = f"Rows that their neighbors outvote: {len(suspects.rows):,} of {len(train):,}"
    print_line(f"{title}, the widest margin first" if len(rows) > 1 else title)
    _print_first_rows(["Row", "Label", "Suggested", "Its votes", "The label's votes"], rows, len(suspects.rows), 3)


def _print_duplicates(result: AuditResult, top_count: int) -> None:
    train = result.train
    groups = result.duplicates.list_groups()
    title = f"Groups of duplicates: {len(groups):,}"
    if train.y is not None and len(groups) > 1:
        groups.sort(key=lambda group: bool((train.y[group] == train.y[group[0]]).all()))
        title += ", those with mixed labels first"
    rows = [
        [_format_match(result.duplicates.is_exact(group)), _format_labels(train, group), _format_members(train, group)]
        for group in groups[:top_count]
    ]
    print_line(title)
    _print_first_rows(["Match", "Labels", "Rows"], rows, len(groups), 3)


def _print_overlap(train: Dataset, test: Dataset, overlap: Overlap, top_count: int) -> None:
    rows = [
        [
            _format_match(overlap.is_exact[index]),
            _format_row(test, overlap.test_indices[index]),
            _format_labels(test, overlap.test_indices[[index]]),
            _format_row(train, overlap.train_indices[index]),
            _format_labels(train, overlap.train_indices[[index]]),
        ]
        for index in range(min(top_count, len(overlap)))
    ]
    print_line(f"Test rows that duplicate a training row: {len(overlap):,} of {len(test):,}")
    _print_first_rows(["Match", "Test row", "Label", "Training row", "Label"], rows, len(overlap), 5)


def _print_first_rows(headings: list[str], rows: list[list[str]], total_count: int, left_column_count: int) -> None:
    if rows:
        print_table(headings, rows, left_column_count)
    if total_count > len(rows):
        print_line(f"And {total_count - len(rows):,} more. --top shows more, and --json all.")


def _format_match(is_exact: bool) -> str:
    return "exact" if is_exact else "near"


def _format_row(data: Dataset, row_index: int) -> str:
    name = get_row_name(data, row_index)
    return f'{name} "{truncate_text(get_row_text(data, row_index), MAX_TEXT_WIDTH)}"' if data.kind == "text" else name


def _format_labels(data: Dataset, row_indices: np.ndarray) -> str:
    if data.y is None:
        return "–"
    labels = list(dict.fromkeys(data.y[row_indices].tolist()))
    return ", ".join(get_class_name(label, data.schema) for label in labels[:MAX_LISTED_GROUP_MEMBERS])


def _format_members(data: Dataset, row_indices: np.ndarray) -> str:
    names = ", ".join(_format_row(data, row_index) for row_index in row_indices[:MAX_LISTED_GROUP_MEMBERS])
    unlisted_count = len(row_indices) - MAX_LISTED_GROUP_MEMBERS
    return f"{names} and {unlisted_count:,} more" if unlisted_count > 0 else names
