"""Dates and times of day, parsed by pandas."""

import re
import warnings

import numpy as np
lazy import pandas as pd

from nearkin.data.tables.parsing.categories import CategoricalColumn

_MONTH_NAME = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE_FORMATS = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?",
    r"\d\d?[-/.]\d\d?[-/.](\d\d){1,2}",
    r"(19|20)\d\d[-/](0[1-9]|1[0-2])",
    rf"\d\d?[- ]{_MONTH_NAME}[- ]\d+",
    rf"{_MONTH_NAME} \d\d?,? \d{{4}}",
    r"\d{4}[年년] ?\d\d?[月월] ?\d\d?[日일]",
)
DATE = re.compile(rf"({'|'.join(_DATE_FORMATS)})([ T].*)?", re.IGNORECASE)
TIME_OF_DAY = re.compile(r"([01]?\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d+)?)?( ?[ap]m)?", re.IGNORECASE)

MONTH_COUNT = 12
_DAY_AND_MONTH = re.compile(r"(\d\d?)[-/.](\d\d?)[-/.]")
_CJK_DATE = re.compile(r"(\d{4})[年년] ?(\d\d?)[月월] ?(\d\d?)[日일]")
_ARBITRARY_DATE = "2000-01-01"


def parse_times(column: CategoricalColumn) -> list[np.ndarray]:
    """Return each possible reading of the column, as UTC datetime64 with NaT where a cell is missing or invalid.

    There are two readings if every date can be both day first and month first, and otherwise one.
    """
    spellings = [_normalize_spelling(category) for category in column.categories]
    readings = []
    for is_day_first in _find_field_orders(spellings):
        times = _parse_spellings(spellings, is_day_first)
        readings.append(np.append(times, np.datetime64("NaT", "us"))[column.codes])  # the missing code is -1
    return readings


def _normalize_spelling(spelling: str) -> str:
    if TIME_OF_DAY.fullmatch(spelling):
        return f"{_ARBITRARY_DATE} {spelling}"
    return spelling if spelling.isascii() else _CJK_DATE.sub(r"\1-\2-\3", spelling)


def _find_field_orders(spellings: list[str]) -> list[bool]:
    """Return the possible values of `dayfirst`."""
    fields = np.array([match.groups() for match in map(_DAY_AND_MONTH.match, spellings) if match], int)
    if not len(fields):
        return [False]
    first_maximum, second_maximum = fields.max(axis=0)
    if first_maximum > MONTH_COUNT:
        return [True]
    return [False] if second_maximum > MONTH_COUNT else [False, True]


def _parse_spellings(spellings: list[str], is_day_first: bool) -> np.ndarray:
    with warnings.catch_warnings(action="ignore"):  # pandas warns when it cannot infer one format
        times = pd.to_datetime(spellings, errors="coerce", dayfirst=is_day_first, utc=True)
        if times.hasnans:  # the slower parser, which takes each cell's own format
            times = pd.to_datetime(spellings, errors="coerce", dayfirst=is_day_first, utc=True, format="mixed")
    return times.tz_convert(None).to_numpy("datetime64[us]")
