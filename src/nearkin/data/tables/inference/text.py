"""Whether strings are categories, unique keys, names or sentences."""

import re
from collections.abc import Sequence

import numpy as np

MIN_VARIED_VALUE_COUNT = 7
MAX_FEW_CATEGORIES = 12  # this many distinct values are categories, however short the column is
MIN_VARIED_FRACTION = 0.5
MAX_KEY_LENGTH = 200
MAX_KEY_WORD_COUNT = 1.5
MIN_PHRASE_WORD_COUNT = 4
MIN_SENTENCE_WORD_COUNT = 7
MIN_LOWERCASE_WORD_FRACTION = 0.4  # names and addresses capitalize nearly every word
MIN_ALPHABETIC_WORD_FRACTION = 0.6

# Chinese, Japanese and Thai have no spaces, so two of their letters count as a word.
_UNSPACED_LETTER = "[\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff]"
_WORD = re.compile(rf"{_UNSPACED_LETTER}{{1,2}}|(?:(?!{_UNSPACED_LETTER})\S)+")
_LETTER = re.compile(r"[^\W\d_]")


def is_too_varied_for_categories(sample: Sequence[str], distinct_count: int, present_count: int) -> bool:
    """Return whether a column's values repeat too seldom, or are too long, to be categories.

    `sample` holds some of its `distinct_count` values, and `present_count` is the number of cells that are not missing.
    """
    if distinct_count == present_count:
        return distinct_count >= MIN_VARIED_VALUE_COUNT or (distinct_count > 1 and are_sentences(sample))
    if distinct_count <= MAX_FEW_CATEGORIES:
        return False
    return distinct_count > MIN_VARIED_FRACTION * present_count or _count_words(sample) > MIN_SENTENCE_WORD_COUNT


def are_keys(sample: Sequence[str]) -> bool:
    """Return whether the values are short tokens, such as U0017 or a file name."""
    return _count_words(sample) < MAX_KEY_WORD_COUNT and max(map(len, sample), default=0) <= MAX_KEY_LENGTH


def are_sentences(sample: Sequence[str]) -> bool:
    """Return whether the values are natural language, rather than names, addresses or codes."""
    words = [word for value in sample for word in _WORD.findall(value)]
    if not words or len(words) < MIN_PHRASE_WORD_COUNT * len(sample):
        return False
    alphabetic_words = [word for word in words if _LETTER.search(word)]
    if len(alphabetic_words) < MIN_ALPHABETIC_WORD_FRACTION * len(words):
        return False
    lowercase_count = sum(word == word.lower() for word in alphabetic_words)
    is_long = len(words) >= MIN_SENTENCE_WORD_COUNT * len(sample)
    return is_long or lowercase_count >= MIN_LOWERCASE_WORD_FRACTION * len(alphabetic_words)


def _count_words(sample: Sequence[str]) -> float:
    """Return the mean number of words per value."""
    return float(np.mean([len(_WORD.findall(value)) for value in sample] or [0]))
