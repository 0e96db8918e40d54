"""The scikit-learn scripts that a user would write in place of each command. Each takes the data's path."""

# Each defines X and y. It may also define `steps` that preprocess X, and a test set Q and y_true. Arrays are float32,
# on which scikit-learn is fastest.
_READERS = {
    "digits": """
from sklearn.datasets import load_digits
X, y = load_digits(return_X_y=True)
""",
    "mnist": """
import gzip
def read_idx(name, offset):
    return np.frombuffer(gzip.open(next(path.rglob(f"{name}-*.gz"))).read(), np.uint8, offset=offset)
X, Q = (read_idx(f"{part}-images", 16).reshape(-1, 784).astype(np.float32) / 255 for part in ("train", "t10k"))
y, y_true = (read_idx(f"{part}-labels", 8) for part in ("train", "t10k"))
""",
    "cifar10": """
train, test = (
    np.vstack([np.fromfile(file, np.uint8).reshape(-1, 3073) for file in sorted(path.rglob(f"{part}_batch*.bin"))])
    for part in ("data", "test")
)
X, y, Q, y_true = train[:, 1:].astype(np.float32), train[:, 0], test[:, 1:].astype(np.float32), test[:, 0]
""",
    "table": """
import pandas as pd
from sklearn.compose import make_column_selector as select, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import OneHotEncoder, StandardScaler
X = pd.read_csv(path)
y = X.pop("label").to_numpy(str)
numeric = make_pipeline(SimpleImputer(strategy="median"), StandardScaler()), select(dtype_include="number")
categorical = OneHotEncoder(handle_unknown="ignore", sparse_output=False), select(dtype_exclude="number")
steps = [make_column_transformer(numeric, categorical)]
""",
    "vectors": """
X, y = np.load(path).values()
""",
    "images": """
from PIL import Image
files = sorted(path.glob("*/*.jpg"))
X, y = np.array([np.asarray(Image.open(f)).ravel() for f in files], np.float32), [f.parent.name for f in files]
""",
}
_PREAMBLE = """
import sys
from pathlib import Path
import numpy as np
from sklearn.pipeline import make_pipeline
path, steps, Q = Path(sys.argv[1]), [], None
"""
_IMPORT_KNN = "from sklearn.neighbors import KNeighborsClassifier as KNN\n"
_DEFINE_GRID_SEARCH = """
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
grid = {"knn__n_neighbors": [1, 3, 5, 7, 9, 11, 15, 21, 31]}
def make_search(grid):
    return GridSearchCV(Pipeline([*(("prepare", step) for step in steps), ("knn", KNN())]), grid)
"""
_CART = "from sklearn.tree import DecisionTreeClassifier\nmodel = make_pipeline(*steps, DecisionTreeClassifier())"
_MODELS = {
    "": _IMPORT_KNN + _DEFINE_GRID_SEARCH + "model = make_search(grid)",
    **{f"-k {k}": _IMPORT_KNN + f"model = make_pipeline(*steps, KNN({k}))" for k in (3, 5, 10)},
    **{
        f"-k 5 --metric {metric}": _IMPORT_KNN + f"model = make_pipeline(*steps, KNN(5, metric='{metric}'))"
        for metric in ("manhattan", "cosine", "chebyshev", "correlation", "hamming")
    },
    "-k 5 -p 3": _IMPORT_KNN + "model = make_pipeline(*steps, KNN(5, p=3))",
    **dict.fromkeys(["--model cart", "--model c45", "--model id3"], _CART),
    "--model bayes": "from sklearn.naive_bayes import GaussianNB\nmodel = make_pipeline(*steps, GaussianNB())",
    "--model svm": "from sklearn.svm import LinearSVC\nmodel = make_pipeline(*steps, LinearSVC())",
}
_EVALUATE = """
if Q is None:
    from sklearn.model_selection import train_test_split
    X, Q, y, y_true = train_test_split(X, y, test_size=0.2, stratify=y, random_state=0)
y_pred = model.fit(X, y).predict(Q)
print(np.mean(y_pred == y_true))
"""
_JOBS = {
    "evaluate": _EVALUATE,
    # One chart and one table, whereas nearkin's report has many.
    "report": _EVALUATE
    + """
from sklearn import metrics
print(metrics.classification_report(y_true, y_pred))
metrics.ConfusionMatrixDisplay.from_predictions(y_true, y_pred, include_values=False).figure_.savefig("peer.png")
""",
    # A twelfth of what `tune` tries on vectors, and less of what it tries on tables and images.
    "tune": """
print(make_search(grid | {"knn__metric": ["euclidean", "manhattan", "cosine"]}).fit(X, y).best_params_)
""",
    "fit": """
import joblib
joblib.dump(model.fit(X, y), "peer.joblib")
""",
    "predict": """
import csv, joblib
model = joblib.load("peer.joblib")
probabilities = model.predict_proba(X)
labels = model.classes_[probabilities.argmax(1)]
csv.writer(sys.stdout).writerows(zip(range(len(X)), labels, probabilities.max(1).tolist()))
""",
    "audit": """
y = np.asarray(y)
distances, indices = model.fit(X, y)[-1].kneighbors(n_neighbors=10)
print(np.argsort((y[indices] == y[:, None]).sum(1))[:20], np.flatnonzero(distances[:, 0] == 0))
""",
}


def make_script(job: str, data_name: str, options: str) -> str:
    """Return the script equivalent to `nearkin JOB DATA OPTIONS`. The part of `data_name` before "-" is its format."""
    return "\n".join([_PREAMBLE, _READERS[data_name.partition("-")[0]], _MODELS[options], _JOBS[job]])
