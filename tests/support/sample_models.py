"""Small models of every family. Each function in MODEL_FITTERS returns (fitted model, training rows, schema)."""

from functools import partial

import numpy as np
import pandas as pd
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

import nearkin
from nearkin import features, trees
from nearkin.data import Column, Schema

TABLE = pd.DataFrame({"size": [1, 2, None, 2.5, 7, 8, 9, 11], "port": ["S", "S", "C", "S", "C", None, "C", "Q"]})
TABLE_LABELS = ["small"] * 4 + ["大"] * 4
TABLE_SCHEMA = Schema(
    "table",
    (2,),
    columns=(Column("size", "number"), Column("port", "category", ("C", "Q", "S")), Column("y", "label")),
    has_header=True,
)


def draw_bars(offsets):
    """Return a horizontal bar (class 0) and a vertical bar (class 1) at each offset."""
    images = np.zeros((len(offsets), 2, 16, 16), np.uint8)
    for (horizontal, vertical), offset in zip(images, offsets, strict=True):
        horizontal[offset : offset + 2, 2:14] = 255
        vertical[2:14, offset : offset + 2] = 255
    return images.reshape(-1, 16, 16)


def fit_on_table(*steps, y=TABLE_LABELS):
    return make_pipeline(*steps).fit(TABLE, y), TABLE, TABLE_SCHEMA


def fit_on_prepared_table(estimator, y=TABLE_LABELS):
    return fit_on_table(nearkin.TablePreparation(), estimator, y=y)


def fit_on_images(feature_expression):
    images = draw_bars([3, 7, 10])
    model = make_pipeline(*features.make_steps(feature_expression), nearkin.KNeighborsClassifier(1))
    return model.fit(images, [0, 1] * 3), images, Schema("images", (16, 16))


MODEL_FITTERS = {
    "table.nearkin": partial(fit_on_prepared_table, nearkin.KNeighborsClassifierCV([1, 3], cv=2)),
    "regression.nearkin": partial(fit_on_prepared_table, nearkin.KNeighborsRegressor(1), y=[0.5] * 4 + [9] * 4),
    "bayes.nearkin": partial(fit_on_prepared_table, GaussianNB()),
    "svm.nearkin": partial(fit_on_prepared_table, LinearSVC(random_state=0)),
    "c45.nearkin": partial(fit_on_table, trees.C45Classifier(pruning=None)),
    "cart.nearkin": partial(fit_on_table, trees.CARTClassifier()),
    "pixels.nearkin": partial(fit_on_images, "pixels"),
    "features.nearkin": partial(fit_on_images, "binary,deskew,hog+color,pca:4"),
    "discriminants.nearkin": partial(fit_on_images, "hog,discriminants"),
}
