"""The options of `read`, and the protocol that every reader implements."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, get_args

from nearkin.data.dataset import Dataset
from nearkin.data.schema import Kind, Schema
from nearkin.runtime.errors import InputError, format_parameter
from nearkin.runtime.formatting import format_value, format_values

Mode = Literal["gray", "color", "grey", "colour"]
type ColumnReference = str | int

BATCH_BYTES = 32 * 2**20
BATCH_ROWS = 2**18
MAX_IMAGE_SIDE = 4096
COLOR_MODES = ("color", "colour")


@dataclass(frozen=True)
class Options:
    """The arguments of `read`, which documents them."""

    label: ColumnReference | None = None
    ignore: Sequence[ColumnReference] = ()
    keep: Sequence[ColumnReference] = ()
    categorical: Sequence[ColumnReference] = ()
    kind: Kind | None = None
    header: bool | None = None
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    size: tuple[int, int] | int | None = None
    mode: Mode | None = None
    group: ColumnReference | None = None
    time: ColumnReference | None = None
    na_values: Sequence[str] = ()
    memory: int | None = None
    requires_labels: bool = True

    def __post_init__(self) -> None:
        _validate_choice("kind", self.kind, get_args(Kind))
        _validate_choice("mode", self.mode, get_args(Mode))
        _validate_choice("decimal", self.decimal, (".", ","))
        sides = (self.size, self.size) if isinstance(self.size, int) else self.size
        if sides is not None and not (len(sides) == 2 and all(1 <= side <= MAX_IMAGE_SIDE for side in sides)):
            raise InputError(
                f"{format_parameter('size')} must be a height and a width from 1 to {MAX_IMAGE_SIDE}, got {self.size}."
            )

    @property
    def shorter_side(self) -> int | None:
        return self.size if isinstance(self.size, int) else None

    def get_image_shape(self, default_shape: tuple[int, ...]) -> tuple[int, ...]:
        """Return `default_shape` with the `size` and `mode` options applied."""
        sides = default_shape[:2] if self.size is None or isinstance(self.size, int) else tuple(self.size)
        is_color = self.mode in COLOR_MODES if self.mode else len(default_shape) == 3
        return (*sides, 3) if is_color else sides


class Reader(Protocol):
    """A reader of one set of rows. All three methods convert a row in the same way."""

    def read_training(self) -> Dataset:
        """Read training data and infer its schema."""

    def read_test(self, schema: Schema) -> Dataset:
        """Read test data with the training data's schema. Its `y` is None if it has no labels."""

    def iterate_batches(self, schema: Schema) -> Iterator[Dataset]:
        """Read input for prediction in batches of bounded size, ignoring any labels."""


def _validate_choice(name: str, value: str | None, choices: tuple[str, ...]) -> None:
    if value is not None and value not in choices:
        raise InputError(
            f"{format_parameter(name)} must be one of {format_values(choices)}, got {format_value(value)}."
        )
