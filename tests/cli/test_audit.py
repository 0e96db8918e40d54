import shutil
from pathlib import Path

import numpy as np
from support.commands import get_error_line, run_command, write_images


def test_audit_finds_a_wrong_label_a_duplicate_and_an_overlapping_test_row():
    y = np.arange(60) % 2
    X = np.random.default_rng(0).normal(size=(60, 3)) + 20 * y[:, None]
    X[40] = X[12]
    y[7] = 0
    np.savez("rows.npz", X_train=X, y_train=y, X_test=[[9, 9, 9], X[33]], y_test=[0, 1])
    findings = run_command("audit", "rows.npz", "--json").json
    assert [(row["row"], row["label"], row["suggested"]) for row in findings["suspects"]] == [(7, 0, 1)]
    assert [[row["row"] for row in group] for group in findings["duplicates"]] == [[12, 40]]
    assert [(pair["test"]["row"], pair["train"]["row"]) for pair in findings["overlap"]] == [(1, 33)]
    output = run_command("audit", "rows.npz").stdout
    assert all(text in output for text in ("row 7 ", "row 12, row 40", "row 33"))


def test_audit_names_an_image_in_the_wrong_directory():
    write_images(Path("fruit"), ["lime", "plum"], 8)
    shutil.copy("fruit/plum/2.png", "fruit/lime/stray.png")
    findings = run_command("audit", "fruit", "--features", "color", "-k", 5, "--json").json
    assert Path(findings["suspects"][0]["file"]) == Path("lime/stray.png")
    assert {Path(row["file"]).name for row in findings["duplicates"][0]} >= {"stray.png", "2.png"}


def test_audit_finds_near_duplicates_without_labels():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 64))
    np.save("embeddings.npy", np.vstack([X, X[:30] + rng.normal(size=(30, 64)) * 1e-7]))
    findings = run_command("audit", "embeddings.npy", "--json").json
    assert findings["duplicates"] == [[{"row": row}, {"row": row + 200}] for row in range(30)]
    assert findings["suspects"] == []
    assert run_command("audit", "embeddings.npy", "--duplicate-threshold", 0, "--json").json["duplicates"] == []
    assert "near" in run_command("audit", "embeddings.npy", "--report", "audit.html").stdout
    assert "row 200" in Path("audit.html").read_text("utf-8")
    assert "--duplicate-threshold" in get_error_line("audit", "embeddings.npy", "--duplicate-threshold", 2)


def test_audit_rejects_a_list_of_values(iris):
    assert "--metric takes one value" in get_error_line("audit", *iris, "--metric", "euclidean,cosine")


def test_audit_skips_supervised_features(blobs):
    expected = run_command("audit", "blobs.npz", "--json").json
    assert run_command("audit", "blobs.npz", "--features", "lda", "--json").json == expected
    assert "hide" in get_error_line("audit", "blobs.npz", "--features", "lda+pca:2")
