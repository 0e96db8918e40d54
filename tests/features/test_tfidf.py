"""TF-IDF features, against scikit-learn's TfidfVectorizer."""

import unicodedata

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import normalize

import nearkin
from nearkin.base.serializable import CorruptModelError
from nearkin.features import Tfidf, make_steps
from nearkin.runtime.errors import InputError

TEXTS = [
    "my card has not arrived",
    "when will my new card arrive?",
    "i was charged twice, twice!",
    "why is there an extra charge\non my statement",
    "what is the exchange rate for café bills",
    "exchange 5 dollars to euros",
]
LABELS = ["card", "card", "charge", "charge", "exchange", "exchange"]
QUERIES = ["has my crad arrived yet", "an unexpected charge", "exchanging euros"]
QUERY_LABELS = ["card", "charge", "exchange"]


def compute_reference_rows(train_texts, texts, min_df=1):
    options = {"sublinear_tf": True, "min_df": min_df}
    words = TfidfVectorizer(token_pattern=r"\w+", ngram_range=(1, 2), **options).fit(train_texts)
    characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 4), **options).fit(train_texts)
    word_weights = [0.5 if " " in term else 1 for term in words.get_feature_names_out()]
    word_rows = normalize(words.transform(texts).toarray() * word_weights)
    return normalize(np.hstack([word_rows, characters.transform(texts).toarray()]))


def test_rows_match_scikit_learn():
    tfidf = Tfidf()
    train_rows = tfidf.fit_transform(TEXTS)
    assert train_rows.format == "csr"
    assert train_rows.dtype == np.float32
    assert_allclose(train_rows.toarray(), compute_reference_rows(TEXTS, TEXTS), atol=1e-6)
    assert_allclose(tfidf.transform(QUERIES).toarray(), compute_reference_rows(TEXTS, QUERIES), atol=1e-6)


def test_terms_in_a_single_text_are_dropped_from_a_large_corpus():
    corpus = [*TEXTS, *["card charge"] * 1000]
    expected = compute_reference_rows(corpus, QUERIES, min_df=2)
    assert_allclose(Tfidf().fit(corpus).transform(QUERIES).toarray(), expected, atol=1e-6)


def test_max_terms_keeps_the_most_frequent_terms():
    names = Tfidf(max_terms=1).fit(["ab cd", "ab", "ef ab"]).get_feature_names_out()
    assert names.tolist() == ["ab", "[ a]"]


def test_rows_are_invariant_to_case_unicode_form_and_whitespace():
    tfidf = Tfidf().fit(TEXTS)
    variants = [TEXTS[4].upper(), unicodedata.normalize("NFD", TEXTS[4]), TEXTS[4].replace(" ", "\u00a0\r\n")]
    assert_array_equal(tfidf.transform(variants).toarray(), tfidf.transform([TEXTS[4]] * 3).toarray())


def test_table_columns_are_joined_and_missing_values_are_skipped():
    table = pd.DataFrame({"subject": ["my card", None, np.nan], "body": ["has not arrived", "exchange", pd.NA]})
    tfidf = Tfidf().fit(TEXTS)
    expected = tfidf.transform([TEXTS[0], "exchange", ""]).toarray()
    assert_array_equal(tfidf.transform(table).toarray(), expected)
    assert not expected[2].any()


@pytest.mark.parametrize(
    ("train_texts", "queries"),
    [(["今天天气很好", "我的银行卡丢了"], ["明天天气怎么样", "银行卡在哪里"]), ([":-) 😀", ":-( 😢"], ["😀", "😢"])],
)
def test_texts_without_spaces_or_words_are_classified(train_texts, queries):
    model = make_pipeline(Tfidf(), nearkin.KNeighborsClassifier(1, metric="cosine")).fit(train_texts, [0, 1])
    assert model.predict(queries).tolist() == [0, 1]


@settings(max_examples=40)
@given(strategies.lists(strategies.text(max_size=12), max_size=5))
def test_rows_are_invariant_to_batch_size_and_to_export(texts):
    texts = [*texts, "?"]
    tfidf = Tfidf()
    expected = tfidf.fit_transform(texts).toarray()
    restored = Tfidf()
    restored.restore_state(tfidf.export_state())
    assert_array_equal(np.vstack([restored.transform([text]).toarray() for text in texts]), expected)
    assert restored.transform([]).shape == (0, expected.shape[1])


@pytest.mark.parametrize("expression", ["tfidf", "tfidf,pca:5", "tfidf+(tfidf:100,pca:3)"])
def test_a_saved_model_classifies_new_texts(expression, tmp_path):
    model = make_pipeline(*make_steps(expression, "text"), nearkin.KNeighborsClassifier(1, metric="cosine"))
    nearkin.save(model.fit(TEXTS, LABELS), tmp_path / "model.nearkin")
    assert nearkin.load(tmp_path / "model.nearkin").predict(QUERIES).tolist() == QUERY_LABELS


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ("one text", "Put a single text in a list"),
        (np.eye(3), "require text, got values of type float"),
        ([b"bytes"], "require text, got values of type bytes"),
        (["", " ", None], "at least 1 nonempty training text"),
    ],
)
def test_invalid_input_raises_an_error_that_names_the_cause(X, message):
    with pytest.raises(InputError, match=message):
        Tfidf().fit(X)


@pytest.mark.parametrize(
    ("terms", "idf"), [(b"a\nb", [1.0]), (b"a\na", [1.0, 1.0]), (b"\xff", [1.0]), (b"a", [np.nan])]
)
def test_restore_state_rejects_a_corrupt_vocabulary(terms, idf):
    state = Tfidf().fit(TEXTS).export_state() | {
        "word_terms": np.frombuffer(terms, np.uint8),
        "word_idf": np.array(idf),
    }
    with pytest.raises(CorruptModelError):
        Tfidf().restore_state(state)
