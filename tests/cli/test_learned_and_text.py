"""The learned metric and text features, by default and on request."""

import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support.commands import get_error_line, run_command

TOPIC_WORDS = {
    "card": ["card", "pin", "declined", "contactless"],
    "loan": ["loan", "interest", "mortgage", "repay"],
    "login": ["password", "login", "reset", "username"],
}
FILLER_WORDS = ["please", "can", "you", "help", "with", "my", "today", "why", "is", "the", "not", "how", "now", "again"]


@pytest.fixture
def noisy_table():
    """The arguments that name a table whose label depends only on the columns "x0" and "color"."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(600, 15)).round(3)).add_prefix("x")
    table["color"] = rng.choice(["red", "green", "blue"], 600)
    table["label"] = np.where(table.x0 + (table.color == "red") > 0.3, "yes", "no")
    table.to_csv("noisy.csv", index=False)
    return "noisy.csv", "--label", "label"


@pytest.fixture
def questions():
    """A table of sentences and their topics, also saved as questions.csv."""
    rng = np.random.default_rng(0)
    topics = rng.choice(list(TOPIC_WORDS), 300)
    sentences = [
        " ".join(rng.permutation([*rng.choice(FILLER_WORDS, 6), *rng.choice(TOPIC_WORDS[topic], 2)]))
        for topic in topics
    ]
    table = pd.DataFrame({"question": sentences, "label": topics})
    table.to_csv("questions.csv", index=False)
    return table


def test_default_uses_a_learned_metric_where_validation_favors_it(noisy_table):
    result = run_command("evaluate", *noisy_table, "--json")
    plain = run_command("evaluate", *noisy_table, "--features", "none", "--json")
    assert (result.json["features"], result.json["weights"]) == ("learned", "softmax")
    assert result.json["accuracy"] > max(0.93, plain.json["accuracy"] + 0.04)
    assert "Used a learned metric" in result.stderr and "learned" not in plain.stderr


@pytest.mark.parametrize("options", ["-k 5", "--metric manhattan", "--scoring f1"])
def test_any_setting_turns_the_default_learned_metric_off(noisy_table, options):
    assert "features" not in run_command("evaluate", *noisy_table, *options.split(), "--json").json


def test_learned_metric_is_refitted_in_each_fold():
    rng = np.random.default_rng(0)
    np.savez("noise.npz", X=rng.normal(size=(200, 100)), y=rng.integers(2, size=200))
    result = run_command("evaluate", "noise.npz", "--features", "learned", "--folds", 3, "--json").json
    assert result["cross_validation"]["best"]["mean"] < 0.62


def test_saved_learned_model_explains_by_original_values_and_important_columns(noisy_table):
    run_command("fit", *noisy_table, "-o", "model.nearkin")
    result = run_command("predict", "model.nearkin", "noisy.csv", "--explain", "--json")
    table = pd.read_csv("noisy.csv").drop(columns="label")
    for neighbor in result.json[0]["neighbours"]:
        assert neighbor["values"] == table.iloc[neighbor["row"]].to_dict()
    important_columns = result.stderr.split("Most important columns: ")[1].split()[::2]
    assert important_columns[:2] == ["x0", "color"]
    assert "Columns   x0" in run_command("show", "model.nearkin").stdout


def test_tune_tries_a_learned_metric_on_embeddings_and_prints_options_that_refit_it():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=400)
    X = rng.normal(size=(400, 40)) * np.append(0.1, np.ones(39))
    X[:, 0] += y / 2
    np.savez("embeddings.npz", X=X, y=y)
    best_options = run_command("tune", "embeddings.npz", "--folds", 2, "-o", "tuned.nearkin").stdout.split("Best:")[1]
    assert "--features learned" in best_options
    run_command("fit", "embeddings.npz", *shlex.split(best_options), "-o", "fitted.nearkin")
    assert Path("tuned.nearkin").read_bytes() == Path("fitted.nearkin").read_bytes()


@pytest.mark.parametrize("options", ["", "-k 5", "--features learned", "--model svm", "--model cart --pca 20"])
def test_text_is_classified_by_tfidf(questions, options):
    result = run_command("evaluate", "questions.csv", *options.split(), "--json").json
    assert result["features"].startswith("tfidf") and result["accuracy"] > 0.85


def test_model_that_needs_dense_rows_names_the_remedy(questions):
    assert "--pca" in get_error_line("evaluate", "questions.csv", "--model", "bayes")


def test_explanation_and_audit_show_the_sentences(questions):
    questions.loc[0, "question"] = "=1+1 \x1b[2J reset my password please"
    pd.concat([questions, questions[:1]]).to_csv("questions.csv", index=False)
    run_command("fit", "questions.csv", "-k", 1, "-o", "model.nearkin")
    record = run_command("predict", "model.nearkin", "questions.csv", "--explain", "--json").json[1]
    assert record["neighbours"][0]["values"] == {"question": questions.question[1]}
    for arguments in (["predict", "model.nearkin", "questions.csv", "--explain"], ["audit", "questions.csv"]):
        output = run_command(*arguments).stdout
        assert "reset my password please" in output and "\x1b" not in output
    assert [len(group) for group in run_command("audit", "questions.csv", "--json").json["duplicates"]] == [2]


def test_text_beside_other_columns_is_used_unless_the_model_cannot(questions):
    questions.assign(age=np.arange(300) % 50).to_csv("mixed.csv", index=False)
    assert run_command("evaluate", "mixed.csv", "-k", 5, "--json").json["accuracy"] > 0.8
    assert 'Left out "question"' in run_command("evaluate", "mixed.csv", "--model", "cart").stderr
    run_command("fit", "mixed.csv", "-k", 1, "-o", "model.nearkin")
    record = run_command("predict", "model.nearkin", "mixed.csv", "--explain", "--json").json[3]
    assert record["neighbours"][0]["values"] == {"question": questions.question[3], "age": 3}
