"""What a model stores about its training data in order to read new data in the same way."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, get_args

Kind = Literal["images", "vectors", "table", "text"]
Role = Literal["number", "category", "text", "label", "identifier", "ignored"]
PixelOrder = Literal["interleaved", "planar"]

FEATURE_ROLES = ("number", "category", "text")
MAX_ROW_SIZE = 2**28


def is_image_shape(shape: tuple[int, ...]) -> bool:
    """Return whether `shape` is (height, width) or (height, width, 3)."""
    return len(shape) >= 2 and shape[2:] in ((), (3,))


@dataclass(frozen=True)
class Column:
    """One column of the training table.

    Attributes
    ----------
    name : str
    role : {"number", "category", "text", "label", "identifier", "ignored"}
    categories : tuple of str
        The categories, as the file spells them. For the label, its classes, or empty if it has too many or may be a
        regression target.
    unit : str
        The suffix of its numbers, such as "kg" or "%".
    holds_shares : bool
        Whether all of its numbers are within ±1, so that 25% in new input can only mean 0.25.
    quantiles : tuple of float
        Evenly spaced quantiles, from the minimum to the maximum. Pixels and embeddings have them only in their first
        and last columns.
    """

    name: str
    role: Role
    categories: tuple[str, ...] = ()
    unit: str = ""
    holds_shares: bool = False
    quantiles: tuple[float, ...] = ()

    @property
    def is_feature(self) -> bool:
        return self.role in FEATURE_ROLES

    def to_json(self) -> dict[str, Any]:
        """Return the stored form. Its keys are part of the model file format."""
        return {
            "name": self.name,
            "role": self.role,
            "categories": self.categories,
            "unit": self.unit,
            "holds_shares": self.holds_shares,
            "quantiles": self.quantiles,
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Column:
        """Invert `to_json`. Raise ValueError, TypeError or KeyError if `stored` is invalid."""
        column = cls(
            name=stored["name"],
            role=stored["role"],
            categories=tuple(stored["categories"]),
            unit=stored["unit"],
            holds_shares=bool(stored.get("holds_shares", False)),
            quantiles=tuple(map(float, stored.get("quantiles", ()))),
        )
        _validate_strings(column.name, column.unit, *column.categories)
        # The unit is quoted in a regular expression, which a backslash could end.
        if column.role not in get_args(Role) or "\\" in column.unit:
            raise ValueError("invalid column role or unit")
        return column


@dataclass(frozen=True)
class Schema:
    """How the training rows were read, so that a test set or new input can be read in the same way.

    Attributes
    ----------
    kind : {"images", "vectors", "table", "text"}
        Images are uint8 arrays of shape (n, height, width[, 3]). Vectors are a 2-D array whose columns share one
        scale. A table is a DataFrame of float64, categorical and text columns, which may have missing values. Text is
        a DataFrame of text columns only.
    shape : tuple of int
        The shape of one row. For images of different shapes, that of the first.
    shorter_side : int or None
        If set, images keep their aspect ratios, and are downscaled until their shorter side is at most this.
    white : int
        The value of a white pixel: 255, or 16 for `digits`.
    class_names : tuple of str
        The names of the labels 0, 1, ..., if the data has them.
    columns : tuple of Column
        Every column of the training file in order, if that was a table.
    has_header : bool
        Whether that table named its columns.
    decimal_comma : bool
        Whether its decimal separator was a comma. This resolves 12.500 in new input that has no other evidence.
    na_values : tuple of str
        Additional spellings of a missing value.
    group_column : str or None
        The column that identifies each row's subject.
    pixel_order : {"interleaved", "planar"} or None
        The channel order of flattened RGB rows. None: detect it.
    float_white : float or None
        The value of a white pixel in float and int32 image files.
    """

    kind: Kind
    shape: tuple[int, ...]
    shorter_side: int | None = None
    white: int = 255
    class_names: tuple[str, ...] = ()
    columns: tuple[Column, ...] = ()
    has_header: bool = False
    decimal_comma: bool = False
    na_values: tuple[str, ...] = ()
    group_column: str | None = None
    pixel_order: PixelOrder | None = None
    float_white: float | None = None

    @cached_property
    def label(self) -> str | None:
        """The name of the label column."""
        return next((column.name for column in self.columns if column.role == "label"), None)

    @property
    def label_spellings(self) -> tuple[str, ...]:
        """The classes as the training file spells them, if they were stored."""
        return next((column.categories for column in self.columns if column.role == "label"), ())

    @property
    def identifier(self) -> str | None:
        """The name of the column that `Dataset.names` comes from."""
        return next((column.name for column in self.columns if column.role == "identifier"), None)

    @cached_property
    def features(self) -> tuple[Column, ...]:
        """The columns of X."""
        return tuple(column for column in self.columns if column.is_feature)

    @property
    def text_columns(self) -> tuple[str, ...]:
        """The names of the features that hold text."""
        return tuple(column.name for column in self.columns if column.role == "text")

    def to_json(self) -> dict[str, Any]:
        """Return the stored form. Its keys are part of the model file format."""
        return {
            "kind": self.kind,
            "shape": self.shape,
            "shorter_side": self.shorter_side,
            "white": self.white,
            "class_names": self.class_names,
            "columns": [column.to_json() for column in self.columns],
            "has_header": self.has_header,
            "decimal_comma": self.decimal_comma,
            "na_values": self.na_values,
            "group_column": self.group_column,
            "pixel_order": self.pixel_order,
            "float_white": self.float_white,
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Schema:
        """Invert `to_json`. Raise ValueError, TypeError, KeyError or AttributeError if `stored` is invalid."""
        shape = tuple(stored["shape"])
        schema = cls(
            kind=stored["kind"],
            shape=shape,
            shorter_side=stored["shorter_side"],
            white=stored["white"],
            class_names=tuple(stored["class_names"]),
            columns=tuple(map(Column.from_json, stored["columns"])),
            has_header=bool(stored["has_header"]),
            decimal_comma=bool(stored.get("decimal_comma", False)),
            na_values=tuple(stored.get("na_values", ())),
            group_column=stored.get("group_column"),
            # Models without this key were fitted on interleaved rows.
            pixel_order=stored.get("pixel_order", "interleaved" if len(shape) == 3 else None),
            float_white=stored.get("float_white"),
        )
        schema._validate_fields()
        return schema

    def _validate_fields(self) -> None:
        _validate_strings(*self.class_names, *self.na_values, self.group_column or "")
        sizes = [*self.shape, self.white, self.shorter_side or 1]
        if not all(type(size) is int and size > 0 for size in sizes):
            raise ValueError("sizes must be positive integers")
        if math.prod(self.shape) > MAX_ROW_SIZE or self.white > 255:
            raise ValueError("shape or white is too large")
        if self.pixel_order not in (None, *get_args(PixelOrder)):
            raise ValueError("invalid pixel_order")
        if self.float_white is not None and not 0 < self.float_white < math.inf:
            raise ValueError("invalid float_white")
        is_consistent_by_kind = {
            "images": is_image_shape(self.shape),
            "vectors": len(self.shape) == 1,
            "table": bool(self.features),
            "text": bool(self.text_columns),
        }
        if not is_consistent_by_kind[self.kind]:
            raise ValueError("the shape or the columns do not fit the kind")


def _validate_strings(*values: object) -> None:
    if not all(isinstance(value, str) for value in values):
        raise TypeError("expected strings")
