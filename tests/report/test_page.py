import base64
import html
import json
import os
import re
import shutil
import subprocess
from collections import Counter
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import ndimage
from support.commands import run_command, write_images

MARKUP = '</title><script>alert("x")</script>'
CJK_NAMES = [
    *(f"{chr(0x4E00 + 37 * index)}类别" for index in range(50)),
    *(f"{chr(0xAC00 + 91 * index)} 분류" for index in range(50)),
]

MEASUREMENT_SCRIPT = """<script>onload = () => {
  const matrix = document.querySelector(".confusion");
  const names = [...matrix.querySelectorAll("text[text-anchor=end]")].map(name => name.getBoundingClientRect());
  document.title = JSON.stringify({
    image_count: document.images.length,
    broken_image_count: [...document.images].filter(image => !image.naturalWidth).length,
    overflow: document.documentElement.scrollWidth - document.documentElement.clientWidth,
    name_count: names.length,
    clipped_name_count: names.filter(name => name.left < matrix.getBoundingClientRect().left).length,
    row_height: names[1].top - names[0].top,
  });
}</script>"""


def create_report(command, directory, *arguments):
    """Return the command's outcome and its report."""
    outcome = run_command(command, *arguments, "--report", directory / "report.html")
    return outcome, (directory / "report.html").read_text(encoding="utf-8")


def write_table(directory, **columns):
    pd.DataFrame(columns).to_csv(directory / "table.csv", index=False)
    return directory / "table.csv"


def get_headings(page):
    return re.findall("<h[23]>(.*?)</h", page)


def get_text(page):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", page.partition("<body>")[2])).split())


@pytest.fixture(scope="module")
def image_report(tmp_path_factory):
    """A report on images of 100 classes."""
    directory = tmp_path_factory.mktemp("private")
    image_directory = write_images(directory / "images", CJK_NAMES, 5)
    outcome, page = create_report("evaluate", directory, image_directory, "--size", "8x8", "--json")
    return directory, outcome.json, page


@pytest.fixture(scope="module")
def two_column_page(tmp_path_factory):
    directory = tmp_path_factory.mktemp("plane")
    rng = np.random.default_rng(0)
    points = rng.normal(size=(150, 2))
    labels = np.where(points[:, 0] + rng.normal(0, 0.7, 150) > 0, MARKUP, "$a_{b$ & 甜")
    path = write_table(directory, **{MARKUP: points[:, 0], "$\\frac$": points[:, 1], "label": labels})
    return create_report("evaluate", directory, path, "--model", "knn,cart")[1]


def test_image_report_has_every_section_and_the_printed_scores(image_report):
    _, result, page = image_report
    assert get_headings(page) == [
        "Confusion matrix",
        "Scores by class",
        "Calibration",
        "Precision and recall",
        "Running accuracy",
        "Accuracy against k",
        "Distances",
        "Misclassified rows",
        "Samples of each class",
        "Method",
    ]
    names = "accuracy", "balanced_accuracy", "f1", "top5_accuracy", "baseline"
    assert all(f"{score:.2%}" in page for score in (*map(result.get, names), *result["interval"]))
    cells = re.findall(r"<title>(.*) → (.*): (\d+)</title>", page)
    assert sum(int(count) for *_, count in cells) == result["total"]
    correct_counts = Counter({true: int(count) for true, predicted, count in cells if true == predicted})
    assert all(correct_counts[entry["label"]] == entry["correct"] for entry in result["classes"])


def test_report_is_self_contained_and_hides_parent_directories(image_report):
    directory, _, page = image_report
    assert all(url.startswith("data:") for url in re.findall(r'(?:src|href)="(.*?)"', page))
    assert "<script" not in page
    assert "url(" not in page
    assert directory.name not in page


def test_markup_in_labels_and_column_names_is_escaped(two_column_page):
    assert "<script" not in two_column_page
    assert MARKUP in html.unescape(two_column_page)
    charts = [base64.b64decode(code) for code in re.findall(r"svg\+xml;base64,([^\"]*)", two_column_page)]
    texts = {text for chart in charts for text in ElementTree.fromstring(chart).itertext()}
    assert {MARKUP, "$\\frac$"} <= texts


def test_two_columns_get_decision_regions_and_a_tree_gets_its_diagram(two_column_page):
    expected_headings = {"Decision regions", "The tree", "Splits at the root", "Column importance"}
    assert expected_headings <= set(get_headings(two_column_page))
    assert "Path: " in two_column_page


@pytest.mark.parametrize("model", ["knn", "cart"])
def test_regression_has_its_own_charts(tmp_path, model):
    X = np.random.default_rng(0).random((60, 3))
    np.savez(tmp_path / "sums.npz", X=X, y=X.sum(axis=1))
    _, page = create_report("evaluate", tmp_path, tmp_path / "sums.npz", "--model", model)
    assert {"Predicted against true", "Error distribution", "Largest errors"} <= set(get_headings(page))
    assert "Accuracy" not in page


def test_leaks_dropped_columns_and_a_useless_model_come_before_the_confusion_matrix(tmp_path):
    rng = np.random.default_rng(0)
    x, y, z = np.tile(rng.normal(size=(3, 100)), 2)
    path = write_table(tmp_path, id=range(200), x=x, y=y, label=np.where(z > -1, "a", "b"))
    text = get_text(create_report("evaluate", tmp_path, path, "-k", 25)[1])
    phrases = (
        "Leak checks",
        "100 duplicate",
        "Dropped columns",
        '"id"',
        "does not beat the baseline",
        "Confusion matrix",
    )
    positions = [text.index(phrase) for phrase in phrases]
    assert positions == sorted(positions)


def test_score_without_overlap_is_shown(tmp_path):
    X = np.random.default_rng(0).normal(size=(60, 40))
    y = np.arange(60) % 3
    np.savez(tmp_path / "data.npz", X_train=X[:40], y_train=y[:40], X_test=X[30:], y_test=y[30:])
    outcome, page = create_report("evaluate", tmp_path, tmp_path / "data.npz", "-k", 1, "--json")
    accuracy = outcome.json["without_overlap"]["accuracy"]
    assert f"Without overlap {accuracy:.2%} on the other 20 test rows" in get_text(page)


@pytest.mark.parametrize(
    ("true_label", "expected_ending"), [(2, "3 are labeled “2”"), (3, "1 is labeled “3”"), (4, "none is labeled “4”")]
)
def test_vote_summary_separates_counts_from_numeric_labels(tmp_path, true_label, expected_ending):
    labels = [2] * 3 + [1] * 5 + [3, 4]
    X = np.arange(10.0)[:, None]
    np.savez(tmp_path / "line.npz", X_train=X, y_train=labels, X_test=[[-0.5]], y_test=[true_label])
    _, page = create_report("evaluate", tmp_path, tmp_path / "line.npz", "-k", 9)
    assert f"Of its 9 neighbors, 5 are labeled “1” and {expected_ending}." in page


def test_learned_metric_shows_original_values_with_the_important_column_first(tmp_path):
    rng = np.random.default_rng(0)
    price = rng.integers(1000, 9000, 400) + 0.25
    labels = np.where(price + rng.normal(0, 800, 400) > 5000, "high", "low")
    path = write_table(
        tmp_path, noise=rng.random(400), color=rng.choice(["red", "teal"], 400), price=price, label=labels
    )
    text = get_text(create_report("evaluate", tmp_path, path, "--features", "learned")[1])
    assert "Column Importance price" in text
    cards = text.partition("Misclassified rows")[2]
    assert "Row Label Distance price" in cards
    neighbors = re.findall(r"row (\d+) (?:high|low) \S+ (\d+\.25)", cards)
    assert neighbors
    assert all(price[int(row_number)] == float(value) for row_number, value in neighbors)


def test_sentences_are_shown_escaped(tmp_path):
    rng = np.random.default_rng(0)
    words = ["please", "send", "my", "new", "card", "to", "the", "bank", "today"]
    sentences = [f"{' '.join(rng.permutation(words))} {MARKUP}" for _ in range(60)]
    path = write_table(tmp_path, text=sentences + sentences[:3], label=rng.choice(["a", "b"], 63))
    for command, options in ("evaluate", ["-k", 3]), ("audit", []):
        _, page = create_report(command, tmp_path, path, *options)
        assert "<script" not in page
        assert sum(sentence in html.unescape(page) for sentence in sentences) >= 3


@pytest.mark.parametrize("labels", [["a"] * 20 + ["b"] * 20, np.arange(40) / 7])
def test_tree_report_uses_all_rows(tmp_path, labels):
    path = write_table(tmp_path, width=np.arange(40) * 1.5, height=np.arange(40) % 7, label=labels)
    _, page = create_report("tree", tmp_path, path, "--model", "cart", "--label", "label")
    assert {"The tree", "Column importance", "Decision regions"} <= set(get_headings(page))
    assert re.search('class="row-count"[^>]*>(.*?)<', page)[1] == "40 rows"


def test_audit_report_shows_each_group_of_unlabeled_images(tmp_path):
    fields = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(40, 32, 32)), (0, 3, 3))
    (directory := tmp_path / "photos").mkdir()
    for index, pixels in enumerate(np.clip(128 + 500 * fields, 0, 255).astype(np.uint8)):
        Image.fromarray(pixels).save(directory / f"photo{index}.png")
        if index < 7:
            Image.fromarray(pixels).save(directory / f"copy{index}.jpg", quality=70)
    _, page = create_report("audit", tmp_path, directory)
    groups = [re.findall('<img alt="(.*?)"', card) for card in page.split('class="card duplicate-group"')[1:]]
    assert sorted(groups) == [[f"copy{index}.jpg", f"photo{index}.png"] for index in range(7)]


def test_audit_report_shows_overlap_conflicting_labels_and_suspects(tmp_path):
    X = np.random.default_rng(0).normal(size=(40, 3)) + np.repeat([[0], [9]], 20, axis=0)
    y = np.repeat(["a", "b"], 20)
    np.savez(tmp_path / "data.npz", X_train=X[[*range(40), 0, 30]], y_train=[*y, "a", "a"], X_test=X[[5]], y_test=["a"])
    text = get_text(create_report("audit", tmp_path, tmp_path / "data.npz")[1])
    assert re.search("test row 0 a .* training row 5 a", text)
    assert re.search("labels differ row 30 b .* row 41 a .* Identical row 0 a .* row 40 a", text)
    assert "Labeled a , suggested b row 41" in text


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_browser_renders_a_hundred_classes_readably(image_report, tmp_path):
    # The page's content security policy would block the script that measures it.
    page = re.sub('<meta http-equiv="Content-Security-Policy".*?>', MEASUREMENT_SCRIPT, image_report[2])
    (tmp_path / "page.html").write_text(page, encoding="utf-8")
    command = ["chromium", "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    command += ["--disable-background-networking", "--disable-component-update", f"--user-data-dir={tmp_path}/profile"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        command.append("--no-sandbox")  # Chromium refuses to start as root without it
    command += ["--window-size=1200,900", "--dump-dom", (tmp_path / "page.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=300).stdout
    measurements = json.loads(re.search("<title>(.*?)</title>", dom)[1])
    assert measurements.pop("image_count") > 400
    assert measurements.pop("row_height") >= 8.5
    assert measurements == {"broken_image_count": 0, "overflow": 0, "name_count": 100, "clipped_name_count": 0}
