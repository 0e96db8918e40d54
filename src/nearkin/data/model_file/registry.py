"""The classes that a model file may name.

Each entry maps a stored name to the public "module:attribute" of its class. Stored names are part of the file format
and never change. A file's names are only looked up here, so a file cannot import anything else.
"""

from pkgutil import resolve_name

INDEX_NAME = "search.Index"

# Apart from the index, these implement `Serializable`.
NEARKIN_CLASSES = {
    INDEX_NAME: "nearkin:Index",
    "data.TablePreparation": "nearkin:TablePreparation",
    "neighbors.KNeighborsClassifier": "nearkin.neighbors:KNeighborsClassifier",
    "neighbors.KNeighborsClassifierCV": "nearkin.neighbors:KNeighborsClassifierCV",
    "neighbors.KNeighborsRegressor": "nearkin.neighbors:KNeighborsRegressor",
    "neighbors.KNeighborsRegressorCV": "nearkin.neighbors:KNeighborsRegressorCV",
    "neighbors.KNeighborsTransformer": "nearkin.neighbors:KNeighborsTransformer",
    "neighbors.KNNImputer": "nearkin.neighbors:KNNImputer",
    "neighbors.LocalOutlierFactor": "nearkin.neighbors:LocalOutlierFactor",
    "neighbors.NearestNeighbors": "nearkin.neighbors:NearestNeighbors",
    "neighbors.RadiusNeighborsClassifier": "nearkin.neighbors:RadiusNeighborsClassifier",
    "neighbors.RadiusNeighborsRegressor": "nearkin.neighbors:RadiusNeighborsRegressor",
    "neighbors.RadiusNeighborsTransformer": "nearkin.neighbors:RadiusNeighborsTransformer",
    "features.Binarize": "nearkin.features:Binarize",
    "features.ColorHistogram": "nearkin.features:ColorHistogram",
    "features.DINOv2": "nearkin.features:DINOv2",
    "features.Deskew": "nearkin.features:Deskew",
    "features.Discriminants": "nearkin.features:Discriminants",
    "features.HOG": "nearkin.features:HOG",
    "features.LDA": "nearkin.features:LDA",
    "features.LearnedMetric": "nearkin.features:LearnedMetric",
    "features.NormalizeInk": "nearkin.features:NormalizeInk",
    "features.PCA": "nearkin.features:PCA",
    "features.Patches": "nearkin.features:Patches",
    "features.Pixels": "nearkin.features:Pixels",
    "features.SentenceEncoder": "nearkin.features:SentenceEncoder",
    "features.Standardize": "nearkin.features:Standardize",
    "features.StrokeDirections": "nearkin.features:StrokeDirections",
    "features.Tfidf": "nearkin.features:Tfidf",
    "features.UnitLength": "nearkin.features:UnitLength",
    "svm.LinearSVM": "nearkin.svm:LinearSVM",
    "trees.C45Classifier": "nearkin.trees:C45Classifier",
    "trees.CARTClassifier": "nearkin.trees:CARTClassifier",
    "trees.CARTRegressor": "nearkin.trees:CARTRegressor",
    "trees.ID3Classifier": "nearkin.trees:ID3Classifier",
}

# Once fitted, these hold only arrays and numbers, and they predict with NumPy, which checks bounds.
_SKLEARN_CLASSES_BY_MODULE = {
    "pipeline": ("Pipeline", "FeatureUnion"),
    "preprocessing": ("StandardScaler", "MinMaxScaler", "MaxAbsScaler", "RobustScaler", "Normalizer"),
    "impute": ("SimpleImputer",),
    "feature_selection": ("VarianceThreshold",),
    "decomposition": ("PCA", "IncrementalPCA", "TruncatedSVD"),
    "discriminant_analysis": ("LinearDiscriminantAnalysis",),
    "neighbors": ("NeighborhoodComponentsAnalysis",),
    "random_projection": ("GaussianRandomProjection",),
    "naive_bayes": ("GaussianNB",),
    "svm": ("LinearSVC", "LinearSVR"),
    "model_selection": (
        "KFold",
        "StratifiedKFold",
        "GroupKFold",
        "StratifiedGroupKFold",
        "LeaveOneGroupOut",
        "LeaveOneOut",
        "ShuffleSplit",
        "StratifiedShuffleSplit",
        "TimeSeriesSplit",
    ),
}
SKLEARN_CLASSES = {
    f"sklearn.{class_name}": f"sklearn.{module}:{class_name}"
    for module, class_names in _SKLEARN_CLASSES_BY_MODULE.items()
    for class_name in class_names
}

_STORABLE_CLASSES = NEARKIN_CLASSES | SKLEARN_CLASSES


def resolve_class(stored_name: str) -> type | None:
    """Import and return the class stored as `stored_name`, or None if the name is not registered."""
    location = _STORABLE_CLASSES.get(stored_name)
    return None if location is None else resolve_name(location)


def get_stored_name(instance: object) -> str | None:
    """Return the stored name of the class of `instance`, or None if that exact class is not registered."""
    instance_class = type(instance)
    for stored_name, location in _STORABLE_CLASSES.items():
        # Comparing names first avoids importing every registered package.
        if location.endswith(f":{instance_class.__name__}") and resolve_class(stored_name) is instance_class:
            return stored_name
    return None
