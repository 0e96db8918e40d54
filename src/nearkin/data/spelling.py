"""String normalization: when two spellings denote the same label, category or column name."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence

TEST_SPLIT_NAMES = ("test", "t10k", "testing", "val", "valid", "validation")  # in order of preference
NO_MATCH = -1

_INVISIBLE = re.compile(r"[\0\ufeff\u200b\u200e\u200f\u2060\xad]|\x1b\[[0-9;]*m")  # the last is an ANSI color code
_DIGITS = re.compile(r"[0-9]+")
_WORD = re.compile(r"[A-Z]?[a-z]+|[^\W\d_]+")
_INTEGER_WITH_ZERO_FRACTION = re.compile(r"(-?\d+)[.,]0{1,2}")
_PUNCTUATION = re.compile(r"(?<=\D)[-_ .]+(?=\w)|(?<=\d)[-_ ]+(?=[^\W\d])|[ '\"]|^0+(?=\d)|^# (?=\w)")
_ASCII_TYPOGRAPHY = str.maketrans("‘’“”–—−‐", "''\"\"----")
_BOOLEAN_SPELLINGS = {
    **dict.fromkeys(("true", "t", "yes", "y", "1"), "true"),
    **dict.fromkeys(("false", "f", "no", "n", "0"), "false"),
}


def normalize_whitespace(text: str) -> str:
    """Remove invisible characters, trim the text, and collapse each run of whitespace to one space."""
    if not (text.isascii() and text.isprintable()):
        text = _INVISIBLE.sub("", unicodedata.normalize("NFC", text))
    return " ".join(text.split())


def fold_case(text: str) -> str:
    """Normalize whitespace, letter case and typography, and remove a trailing period or an integer's ".0"."""
    text = normalize_whitespace(text)
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).translate(_ASCII_TYPOGRAPHY)
    text = text.casefold()
    if integer := _INTEGER_WITH_ZERO_FRACTION.fullmatch(text):
        return integer[1]
    return text.rstrip(".") or text


def fold_punctuation(text: str) -> str:
    """Apply `fold_case`, then remove word separators, quotes, leading zeros and a leading "# ". A+ stays unlike A-."""
    text = fold_case(text)
    return text if text.isalnum() and text[0] != "0" else _PUNCTUATION.sub("", text)


def split_words(name: str) -> list[str]:
    """Return the lowercase words of a name in snake case, camel case or plain text, without its digits."""
    return [word.lower() for word in _WORD.findall(name)]


def get_natural_sort_key(name: str) -> tuple[str, str]:
    """Return a key that sorts 2.png before 10.png."""
    return _DIGITS.sub(lambda digits: digits[0].zfill(20), name), name


def match_spellings(values: Iterable[str], known: Sequence[str]) -> list[int]:
    """Return each value's index in `known`, or `NO_MATCH`.

    Normalizations are tried from the strictest to the loosest. The first that gives exactly one match decides.
    """
    normalizers: list[Callable[[str], str]] = [str, normalize_whitespace, fold_case, _strip_quotes, fold_punctuation]
    if len(known) <= 2 and all(fold_case(spelling) in _BOOLEAN_SPELLINGS for spelling in known):
        normalizers.append(_normalize_boolean)
    values = list(values)
    indices = [NO_MATCH] * len(values)
    for normalize in normalizers:
        if NO_MATCH not in indices:
            break
        index_by_key: dict[str, int] = {}
        for index, spelling in enumerate(known):
            key = normalize(spelling)
            index_by_key[key] = NO_MATCH if key in index_by_key else index
        indices = [
            index_by_key.get(normalize(value), NO_MATCH) if index == NO_MATCH else index
            for value, index in zip(values, indices, strict=True)
        ]
    return indices


def _strip_quotes(text: str) -> str:
    return fold_case(text.strip("'"))


def _normalize_boolean(text: str) -> str:
    return _BOOLEAN_SPELLINGS.get(fold_case(text), "")
