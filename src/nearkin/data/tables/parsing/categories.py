"""A column as categories, with the variant spellings of each category merged."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from nearkin.data.spelling import fold_case, normalize_whitespace
from nearkin.data.tables.parsing.columns import DictionaryColumn
from nearkin.data.tables.parsing.missing import MISSING_VALUES

MISSING_CODE = -1
MAX_ABBREVIATION_LENGTH = 4
MIN_CASED_LETTER_COUNT = 3  # letters that must occur in both cases before the labels count as an alphabet
MIN_SECOND_CASE_FRACTION = 0.2  # a rarer spelling is a typing error
_NAMES_LIKE_MISSING_VALUES = ("Na", "Nan")  # sodium, and a given name


class CategoricalColumn(NamedTuple):
    codes: np.ndarray  # for each row, the index of its category, or `MISSING_CODE`
    categories: list[str]  # sorted

    @property
    def counts(self) -> np.ndarray:
        """The number of rows in each category."""
        return np.bincount(self.codes + 1, minlength=len(self.categories) + 1)[1:]


def parse_categories(column: DictionaryColumn, known: Collection[str] = ()) -> CategoricalColumn:
    """Make each spelling a category, up to whitespace. A spelling in `known` is never a missing value."""
    spellings = [normalize_whitespace(value) for value in column.values.to_pylist()]
    missing_values = MISSING_VALUES
    if not known and _are_abbreviations(spellings):
        missing_values -= {"na"}
    exceptions = {*known, *_NAMES_LIKE_MISSING_VALUES}
    names = [
        None if spelling.lower() in missing_values and spelling not in exceptions else spelling
        for spelling in spellings
    ]
    return _remap_codes(column.codes, names)


def merge_spellings(column: CategoricalColumn, is_label: bool = False) -> CategoricalColumn:
    """Merge categories that `fold_case` makes equal into the most frequent one, unless case distinguishes them."""
    keys = [fold_case(category) for category in column.categories]
    if len(set(keys)) == len(keys):
        return column
    counts = dict(zip(column.categories, column.counts.tolist(), strict=True))
    variants_by_key = defaultdict(list)  # the most frequent variant first
    for key, category in sorted(zip(keys, column.categories, strict=True), key=lambda pair: -counts[pair[1]]):
        variants_by_key[key].append(category)
    cased_count = sum(
        len(variants) > 1 and counts[variants[1]] >= MIN_SECOND_CASE_FRACTION * counts[variants[0]]
        for variants in variants_by_key.values()
    )
    is_alphabet = is_label and cased_count >= MIN_CASED_LETTER_COUNT and max(map(len, column.categories)) == 1
    is_genotype = len(variants_by_key) == 1 and len(column.categories[0]) <= 2  # such as AA, Aa and aa
    if is_alphabet or is_genotype:
        return column
    return _remap_codes(column.codes, [variants_by_key[key][0] for key in keys])


def _are_abbreviations(spellings: list[str]) -> bool:
    """Return whether the values are codes such as EU and AF, or Fe and Cl, among which NA is one more."""
    present = [spelling for spelling in spellings if spelling.lower() not in MISSING_VALUES]
    has_letter_pair = any(len(value) == 2 and value.isalpha() and value.lower() != "no" for value in present)
    return has_letter_pair and max(map(len, present)) <= MAX_ABBREVIATION_LENGTH


def _remap_codes(codes: np.ndarray, names: Sequence[str | None]) -> CategoricalColumn:
    """Give each code the category in `names`, where None is a missing value."""
    categories = sorted({name for name in names if name is not None})
    code_by_name: dict[str | None, int] = {category: code for code, category in enumerate(categories)}
    # The last entry maps `MISSING_CODE` to itself.
    new_codes = np.array([*(code_by_name.get(name, MISSING_CODE) for name in names), MISSING_CODE], np.int32)
    return CategoricalColumn(new_codes[codes], categories)
