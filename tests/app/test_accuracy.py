"""Accuracy on other people's handwriting. A rejected prediction counts as an error."""

import json
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("pytestqt", reason="needs the extra app-test")

from support.pointer import draw_strokes

from nearkin.data import read_batches
from nearkin.recognition.model_loading import load_default_model
from nearkin.workflow.predict import BatchPredictor


def measure_stroke_accuracy(window, shared):
    """Replay the pen strokes of Chars74K's 55 writers as pointer events."""
    samples = json.loads((shared / "data/handwriting/chars74k_strokes.json").read_text())
    is_correct = [draw_strokes(window, strokes) == digit for digit in samples for strokes in samples[digit]]
    print(f"{window.status_label.text()}: {sum(is_correct)} of {len(is_correct)}")
    return np.mean(is_correct)


def test_mnist_model_recognizes_other_writers(shared, dataset_directory, open_window):
    assert measure_stroke_accuracy(open_window(), shared) >= 0.985


def test_bundled_digits_model_recognizes_other_writers(shared, window):
    assert measure_stroke_accuracy(window, shared) >= 0.97


def test_mnist_model_predicts_directories_of_handwriting_images(shared, dataset_directory):
    model = load_default_model("mnist").saved
    predictor = BatchPredictor(model)
    accuracies = []
    for directory in sorted((shared / "data/handwriting").glob("*/")):
        is_correct = []
        for batch in read_batches(directory, model.schema):
            columns = predictor.predict(batch).columns
            pairs = zip(columns["file"], columns["label"], strict=True)
            is_correct += [Path(file_name).parent.name == str(label) for file_name, label in pairs]
        accuracies.append(np.mean(is_correct))
        print(f"{directory.name}: {accuracies[-1]:.1%} of {len(is_correct)}")
    assert len(accuracies) >= 5
    assert min(accuracies) >= 0.98
