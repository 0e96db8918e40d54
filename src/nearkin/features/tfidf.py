"""TF-IDF of word and character n-grams, by scikit-learn's vectorizer."""

import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
from sklearn.preprocessing import normalize
from sklearn.utils.validation import check_is_fitted

from nearkin.base.serializable import State, get_stored_array, make_corrupt_state_error
from nearkin.base.validation import normalize_input
from nearkin.features.base import FeatureTransformer
from nearkin.features.validation import validate_integer, validate_texts
from nearkin.runtime.errors import InputError

# Stored models depend on these three constants.
WORD_PATTERN = r"\w+"  # unlike scikit-learn's default, it keeps one-character words such as "I" and "5"
WORD_NGRAM_RANGE = (1, 2)
CHARACTER_NGRAM_RANGE = (2, 4)

BIGRAM_WEIGHT = 0.5  # bigrams are rare, so at their full IDF they would dominate the distance
MIN_TEXTS_FOR_PRUNING = 1000  # from this many training texts, terms that occur in only one of them are dropped
MAX_TERM_LIMIT = 1 << 24
TERM_SEPARATOR = "\n"  # in the stored vocabulary; no term contains it


class NgramVectorizer(ABC):
    """The sublinear, L2-normalized TF-IDF of one type of n-gram."""

    state_prefix: ClassVar[str]
    terms: list[str]
    idf: np.ndarray

    @abstractmethod
    def _build_counter(self, terms: list[str] | None) -> CountVectorizer:
        """Return a counter of `terms`, or one that learns its vocabulary if `terms` is None."""

    def _count_terms(self, counter: CountVectorizer, texts: Sequence[str]) -> sparse.csr_array:
        return _count_tokens(counter, texts)

    def _get_term_weights(self, terms: list[str]) -> np.ndarray:
        return np.ones(len(terms))

    def fit_transform(self, texts: Sequence[str], max_term_count: int) -> sparse.csr_array:
        counter = self._build_counter(None)
        counts = self._count_terms(counter, texts)
        if not counts.shape[1]:
            self._set_vocabulary([], np.empty(0, np.float32))
            return counts
        selected = _select_frequent_terms(counts, max_term_count)
        counts = counts[:, selected]
        terms = counter.get_feature_names_out()[selected].tolist()
        idf = TfidfTransformer().fit(counts).idf_ * self._get_term_weights(terms)
        self._set_vocabulary(terms, idf.astype(np.float32))
        return self._weight_counts(counts)

    def transform(self, texts: Sequence[str]) -> sparse.csr_array:
        if not self.terms:
            return sparse.csr_array((len(texts), 0), dtype=np.float32)
        return self._weight_counts(self._count_terms(self._counter, texts))

    def _set_vocabulary(self, terms: list[str], idf: np.ndarray) -> None:
        self.terms = terms
        self.idf = idf
        self._counter = self._build_counter(terms)

    def _weight_counts(self, counts: sparse.csr_array) -> sparse.csr_array:
        counts.sort_indices()  # fixes the order of the norm's sum, so a row does not depend on its batch
        weighting = TfidfTransformer(sublinear_tf=True)
        weighting.idf_ = self.idf
        return sparse.csr_array(weighting.transform(counts, copy=False))

    def export_state(self) -> State:
        encoded_terms = np.frombuffer(TERM_SEPARATOR.join(self.terms).encode(), np.uint8)
        return {f"{self.state_prefix}_terms": encoded_terms, f"{self.state_prefix}_idf": self.idf}

    def restore_state(self, state: State) -> None:
        terms_key = f"{self.state_prefix}_terms"
        idf_key = f"{self.state_prefix}_idf"
        try:
            joined_terms = get_stored_array(state, terms_key, "u", (None,)).tobytes().decode()
        except UnicodeDecodeError as error:
            raise make_corrupt_state_error(terms_key) from error
        terms = joined_terms.split(TERM_SEPARATOR) if joined_terms else []
        if len(set(terms)) != len(terms):
            raise make_corrupt_state_error(terms_key)
        idf = get_stored_array(state, idf_key, "f", (len(terms),))
        if not np.isfinite(idf).all():
            raise make_corrupt_state_error(idf_key)
        self._set_vocabulary(terms, idf)


class WordVectorizer(NgramVectorizer):
    """Words, and pairs of consecutive words."""

    state_prefix = "word"

    def _build_counter(self, terms: list[str] | None) -> CountVectorizer:
        return CountVectorizer(
            lowercase=False,
            token_pattern=WORD_PATTERN,
            ngram_range=WORD_NGRAM_RANGE,
            vocabulary=terms,
            dtype=np.float32,
        )

    def _get_term_weights(self, terms: list[str]) -> np.ndarray:
        return np.where([" " in term for term in terms], BIGRAM_WEIGHT, 1)


class CharacterVectorizer(NgramVectorizer):
    """Character n-grams within whitespace-delimited tokens. They match inflections, typos and unspaced scripts."""

    state_prefix = "character"

    def _build_counter(self, terms: list[str] | None) -> CountVectorizer:
        return CountVectorizer(
            lowercase=False, analyzer="char_wb", ngram_range=CHARACTER_NGRAM_RANGE, vocabulary=terms, dtype=np.float32
        )

    def _count_terms(self, counter: CountVectorizer, texts: Sequence[str]) -> sparse.csr_array:
        # No n-gram crosses whitespace, so each distinct token is analyzed once, not once per occurrence.
        token_counter = CountVectorizer(analyzer=str.split, dtype=np.float32)
        token_counts = _count_tokens(token_counter, texts)
        if not token_counts.shape[1]:
            return _count_tokens(counter, texts)
        return token_counts @ _count_tokens(counter, token_counter.get_feature_names_out())


def _count_tokens(counter: CountVectorizer, texts: Sequence[str]) -> sparse.csr_array:
    """Count with the fixed vocabulary of `counter`, or else learn one. If that is empty, return zero columns."""
    if counter.vocabulary is not None:
        return sparse.csr_array(counter.transform(texts))
    if not any(map(counter.build_analyzer(), texts)):
        return sparse.csr_array((len(texts), 0), dtype=np.float32)
    return sparse.csr_array(counter.fit_transform(texts))


def _select_frequent_terms(counts: sparse.csr_array, max_term_count: int) -> np.ndarray:
    """Return the sorted indices of the terms that occur in the most texts."""
    document_frequencies = np.bincount(counts.indices, minlength=counts.shape[1])
    repeated_count = int(np.count_nonzero(document_frequencies > 1))
    if counts.shape[0] >= MIN_TEXTS_FOR_PRUNING and repeated_count:
        max_term_count = min(max_term_count, repeated_count)
    return np.sort(np.argsort(-document_frequencies, kind="stable")[:max_term_count])


class Tfidf(FeatureTransformer):
    """Sparse TF-IDF vectors of word unigrams and bigrams, and of character 2- to 4-grams.

    Texts are NFKC-normalized and case-folded. Term frequencies are sublinear, the word and character parts have equal
    norms, and each row has unit norm. A text with no known term gives a zero row.

    The input is a sequence of strings, or a table whose columns are joined by a space. Missing values are skipped.

    Parameters
    ----------
    max_terms : int, default=50000
        The maximum vocabulary size of each part. The terms that occur in the most training texts are kept.
    """

    requires_text = True
    returns_sparse = True

    def __init__(self, max_terms: int = 50_000) -> None:
        self.max_terms = max_terms

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        self.fit_transform(X)
        return self

    def fit_transform(self, X: ArrayLike, y: ArrayLike | None = None) -> sparse.csr_array:
        max_term_count = validate_integer("max_terms of tfidf", self.max_terms, 1, MAX_TERM_LIMIT)
        texts = _normalize_texts(normalize_input(self, X, reset=True))
        if not any(text.strip() for text in texts):
            raise InputError(f"tfidf requires at least 1 nonempty training text, got 0 among {len(texts):,} rows.")
        vectorizers = (WordVectorizer(), CharacterVectorizer())
        parts = [vectorizer.fit_transform(texts, max_term_count) for vectorizer in vectorizers]
        self.vectorizers_ = vectorizers
        return _concatenate_parts(parts)

    def transform(self, X: ArrayLike) -> sparse.csr_array:
        """Return float32 CSR rows."""
        check_is_fitted(self)
        texts = _normalize_texts(normalize_input(self, X))
        if not texts:
            return self.transform([""])[:0]
        return _concatenate_parts([vectorizer.transform(texts) for vectorizer in self.vectorizers_])

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """Return each column's term: the word n-grams, then the character n-grams in square brackets."""
        check_is_fitted(self)
        words, characters = self.vectorizers_
        return np.array([*words.terms, *(f"[{term}]" for term in characters.terms)], dtype=object)

    def export_state(self) -> State:
        words, characters = self.vectorizers_
        return words.export_state() | characters.export_state()

    def restore_state(self, state: State) -> None:
        self.vectorizers_ = (WordVectorizer(), CharacterVectorizer())
        for vectorizer in self.vectorizers_:
            vectorizer.restore_state(state)


def _normalize_texts(X: ArrayLike) -> list[str]:
    return [unicodedata.normalize("NFKC", text).casefold() for text in validate_texts(X)]


def _concatenate_parts(parts: list[sparse.csr_array]) -> sparse.csr_array:
    return normalize(sparse.hstack(parts, format="csr"), copy=False)
