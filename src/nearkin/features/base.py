"""Base classes of the feature transformers."""

from typing import ClassVar, Self

from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags

from nearkin.base.serializable import Serializable, State
from nearkin.base.validation import normalize_input


class FeatureTransformer(Serializable, TransformerMixin, BaseEstimator):
    """A scikit-learn transformer that a model file can store.

    Constructor parameter names and the keys of `export_state` are part of the file format. A new parameter's default
    must reproduce the earlier output, because files that lack the parameter are loaded with the default.

    The class attributes declare the input and output types, from which `make_steps` validates a pipeline.
    """

    requires_images: ClassVar[bool] = False
    requires_text: ClassVar[bool] = False
    requires_labels: ClassVar[bool] = False
    accepts_sparse: ClassVar[bool] = False
    returns_sparse: ClassVar[bool] = False
    preserves_images: ClassVar[bool] = False  # image input gives image output, not flat rows
    supports_device: ClassVar[bool] = False  # it has a `device` parameter
    # Set if images may differ in shape: the shorter side to which image files may be reduced without loss to this step.
    decode_size: ClassVar[int | None] = None


class StatelessTransformer(FeatureTransformer):
    """A transformer whose output for a sample depends on that sample alone, so `fit` is optional."""

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        normalize_input(self, X, reset=True)
        return self

    def export_state(self) -> State:
        return {}

    def restore_state(self, state: State) -> None:
        pass

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags
