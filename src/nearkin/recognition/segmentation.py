"""Segmenting a line of handwritten characters that do not touch.

Connected components are merged into segments by their geometry. Where geometry is ambiguous, as for "11" against a 4
of two strokes, `LineSegmenter` offers several spans of segments. The caller classifies each span, and dynamic
programming selects the spans that are nearest to the training data.

Sizes in the constants are fractions of the line height, which is that of the tallest component, unless stated.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage

from nearkin.workflow.images.ink_style import crop_to_ink

type Span = tuple[int, int]  # a half-open range of segment indices

# With more components than this, the image is a texture and is treated as one segment.
MAX_TALL_COMPONENTS = 100
MAX_COMPONENTS = 1000
MIN_TALL_HEIGHT = 0.45

# A short component is a small character if it is apart from the tall ones, but vertically within them.
MIN_SMALL_CHARACTER_HEIGHT = 0.3
MAX_SMALL_CHARACTER_ASPECT_RATIO = 1.5
MIN_SMALL_CHARACTER_SPACING = 0.1
MIN_SMALL_CHARACTER_VERTICAL_OVERLAP = 0.7  # of its own height

# Components that overlap horizontally are merged if one is above the other, or if their centroids nearly coincide.
MIN_STACKED_HORIZONTAL_OVERLAP = 0.4  # of the narrower width
MAX_STACKED_VERTICAL_OVERLAP = 0.5  # of the lower height
MAX_NESTED_CENTROID_DISTANCE = 0.12

# A vertical position runs from 0 at the top of the adjacent segments to 1 at their bottom.
MIN_MINUS_ASPECT_RATIO = 1.7
MIN_MINUS_WIDTH = 0.2
MINUS_POSITION_RANGE = (0.25, 0.75)
MIN_DECIMAL_POINT_POSITION = 0.75
MAX_DECIMAL_POINT_WIDTH = 0.3
MIN_PUNCTUATION_CLEARANCE = 0.06
MIN_PUNCTUATION_MASS = 0.015  # of the mean mass of a segment
SLANT_BAND_HEIGHT = 0.2

MAX_SPAN_LENGTH = 3
MAX_SPAN_SPACING = 0.2  # of the span's height
MAX_SPAN_ASPECT_RATIO = 1.3
MERGED_SPAN_COST_FACTOR = 0.8

MAX_SAMPLED_POINTS = 200
CHARACTER_IMAGE_SIDE = 80


class Box(NamedTuple):
    left: int
    top: int
    right: int
    bottom: int

    @property
    def width(self) -> int:
        return self.right - self.left

    @property
    def height(self) -> int:
        return self.bottom - self.top

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.bottom), slice(self.left, self.right)

    def get_horizontal_overlap(self, other: Box) -> int:
        """The result is negative for boxes that are apart."""
        return min(self.right, other.right) - max(self.left, other.left)

    def get_vertical_overlap(self, other: Box) -> int:
        return min(self.bottom, other.bottom) - max(self.top, other.top)


@dataclass(frozen=True, eq=False)
class Segment:
    """One or more connected components."""

    component_ids: list[int]
    box: Box
    mass: float  # the sum of its ink
    centroid_x: float


class LineSegmenter:
    """Splits `ink` (0 to 1) into segments from left to right. Each is a character or a large part of one."""

    def __init__(self, ink: np.ndarray) -> None:
        self._ink = ink
        self._component_map, _ = ndimage.label(ink > 0, np.ones((3, 3)))
        component_slices = enumerate(ndimage.find_objects(self._component_map), 1)
        components = [self._measure_component(component_id, slices) for component_id, slices in component_slices]
        components.sort(key=lambda component: -component.box.height)
        self._line_height = components[0].box.height
        self._prefixes: dict[int, str] = {}  # by the index of the segment that follows

        tall = [component for component in components if component.box.height >= MIN_TALL_HEIGHT * self._line_height]
        if len(tall) > MAX_TALL_COMPONENTS or len(components) > MAX_COMPONENTS:
            self._segments = [_merge_segments(components)]
            return
        short = components[len(tall) :]
        small_characters = [component for component in short if self._is_small_character(component, tall)]
        self._segments = self._merge_stacked_components([*tall, *small_characters])
        fragments = []
        for component in short:
            if component not in small_characters and not self._record_punctuation(component):
                fragments.append(component)
        self._attach_fragments(fragments)

    def __len__(self) -> int:
        return len(self._segments)

    @property
    def has_punctuation(self) -> bool:
        return bool(self._prefixes)

    def list_single_spans(self) -> list[Span]:
        return [(index, index + 1) for index in range(len(self))]

    def list_candidate_spans(self) -> list[Span]:
        """Return every span that could be one character."""
        lengths = range(2, MAX_SPAN_LENGTH + 1)
        spans = [(start, start + length) for length in lengths for start in range(len(self) - length + 1)]
        return self.list_single_spans() + [span for span in spans if self._can_be_one_character(span)]

    def select_spans(self, distances: Mapping[Span, float]) -> list[Span]:
        """Return the spans that cover the line with the lowest sum of squared `distances`, weighted by ink mass."""
        costs = {0: 0.0}
        selections: dict[int, list[Span]] = {0: []}
        for start, stop in sorted(distances):
            span_cost = sum(segment.mass for segment in self._segments[start:stop]) * distances[start, stop] ** 2
            if stop - start > 1:
                span_cost *= MERGED_SPAN_COST_FACTOR
            if stop not in costs or costs[start] + span_cost < costs[stop]:
                costs[stop] = costs[start] + span_cost
                selections[stop] = [*selections[start], (start, stop)]
        return selections[len(self)]

    def get_prefix(self, span: Span) -> str:
        """Return the minus sign or decimal point before `span`, or an empty string."""
        return self._prefixes.get(span[0], "")

    def get_box(self, span: Span) -> Box:
        return _merge_segments(self._segments[slice(*span)]).box

    def render_span(self, span: Span) -> np.ndarray:
        """Return an image of only these segments."""
        segment = _merge_segments(self._segments[slice(*span)])
        return render_centered(self._ink[segment.box.slices] * self._get_mask(segment))

    def _get_mask(self, segment: Segment) -> np.ndarray:
        return np.isin(self._component_map[segment.box.slices], segment.component_ids)

    def _measure_component(self, component_id: int, slices: tuple[slice, slice]) -> Segment:
        rows, columns = slices
        column_masses = (self._ink[slices] * (self._component_map[slices] == component_id)).sum(axis=0)
        centroid_x = float(column_masses @ np.arange(columns.start, columns.stop) / column_masses.sum())
        box = Box(columns.start, rows.start, columns.stop, rows.stop)
        return Segment([component_id], box, float(column_masses.sum()), centroid_x)

    def _is_small_character(self, component: Segment, tall_components: list[Segment]) -> bool:
        """A comma can be as tall as a small character, but extends below the line."""
        box = component.box
        nearest_box = max((tall.box for tall in tall_components), key=box.get_horizontal_overlap)
        return (
            box.height >= MIN_SMALL_CHARACTER_HEIGHT * self._line_height
            and box.width < MAX_SMALL_CHARACTER_ASPECT_RATIO * box.height
            and box.get_horizontal_overlap(nearest_box) < -MIN_SMALL_CHARACTER_SPACING * self._line_height
            and box.get_vertical_overlap(nearest_box) > MIN_SMALL_CHARACTER_VERTICAL_OVERLAP * box.height
        )

    def _merge_stacked_components(self, components: list[Segment]) -> list[Segment]:
        segments: list[Segment] = []
        for component in sorted(components, key=lambda component: component.centroid_x):
            if segments and self._are_stacked(segments[-1], component):
                segments[-1] = _merge_segments([segments[-1], component])
            else:
                segments.append(component)
        return segments

    def _are_stacked(self, left: Segment, right: Segment) -> bool:
        min_width = min(left.box.width, right.box.width)
        if left.box.get_horizontal_overlap(right.box) <= MIN_STACKED_HORIZONTAL_OVERLAP * min_width:
            return False
        min_height = min(left.box.height, right.box.height)
        is_above = left.box.get_vertical_overlap(right.box) < MAX_STACKED_VERTICAL_OVERLAP * min_height
        return is_above or right.centroid_x - left.centroid_x < MAX_NESTED_CENTROID_DISTANCE * self._line_height

    def _record_punctuation(self, component: Segment) -> bool:
        """Record a leading dash as a minus sign, or a low dot or comma as a decimal point. Return whether it is one."""
        if not self._is_isolated(component):
            return False
        next_index = sum(self._is_left_of(segment, component) for segment in self._segments)
        if next_index == len(self) or next_index in self._prefixes:
            return False
        box = component.box
        center_y = (box.top + box.bottom) / 2
        adjacent_boxes = [segment.box for segment in self._segments[max(0, next_index - 1) : next_index + 1]]
        position = np.mean([(center_y - adjacent.top) / adjacent.height for adjacent in adjacent_boxes])

        if box.width > max(MIN_MINUS_ASPECT_RATIO * box.height, MIN_MINUS_WIDTH * self._line_height):
            is_leading = next_index == 0 and component.centroid_x < adjacent_boxes[0].left
            if is_leading and MINUS_POSITION_RANGE[0] < position < MINUS_POSITION_RANGE[1]:
                self._prefixes[next_index] = "-"
        elif position > MIN_DECIMAL_POINT_POSITION and box.width < MAX_DECIMAL_POINT_WIDTH * self._line_height:
            self._prefixes[next_index] = "."
        return next_index in self._prefixes

    def _is_isolated(self, component: Segment) -> bool:
        """Return False for noise, which has little mass, and for the end of a broken stroke, which has ink nearby."""
        if component.mass <= MIN_PUNCTUATION_MASS * np.mean([segment.mass for segment in self._segments]):
            return False
        left, top, right, bottom = component.box
        margin = round(MIN_PUNCTUATION_CLEARANCE * self._line_height)
        surroundings = Box(max(0, left - margin), max(0, top - margin), right + margin, bottom + margin)
        return bool(np.isin(self._component_map[surroundings.slices], [0, *component.component_ids]).all())

    def _is_left_of(self, segment: Segment, component: Segment) -> bool:
        """Compare at the component's own height, since a slanted character can extend over it."""
        if component.box.get_horizontal_overlap(segment.box) < 0:
            return segment.centroid_x < component.centroid_x
        points = self._sample_points(segment)
        vertical_distances = abs(points.imag - component.box.top)
        is_in_band = vertical_distances <= vertical_distances.min() + SLANT_BAND_HEIGHT * self._line_height
        return bool(points.real[is_in_band].mean() < component.centroid_x)

    def _attach_fragments(self, fragments: list[Segment]) -> None:
        """Merge each fragment into the segment whose ink is nearest."""
        if len(self) == 1:
            self._segments = [_merge_segments(self._segments + fragments)]
            return
        for fragment in fragments:
            overlaps = np.array([fragment.box.get_horizontal_overlap(segment.box) for segment in self._segments])
            candidate_indices = np.argsort(-overlaps, kind="stable")[:2]
            distances = [self._compute_min_distance(self._segments[index], fragment) for index in candidate_indices]
            nearest_index = candidate_indices[np.argmin(distances)]
            self._segments[nearest_index] = _merge_segments([self._segments[nearest_index], fragment])

    def _compute_min_distance(self, first: Segment, second: Segment) -> float:
        return float(abs(self._sample_points(first)[:, None] - self._sample_points(second)).min())

    def _sample_points(self, segment: Segment) -> np.ndarray:
        """Return a sample of the segment's pixel coordinates as complex numbers, x + iy."""
        rows, columns = np.nonzero(self._get_mask(segment))
        points = columns + segment.box.left + 1j * (rows + segment.box.top)
        return points[:: 1 + len(points) // MAX_SAMPLED_POINTS]

    def _can_be_one_character(self, span: Span) -> bool:
        start, stop = span
        box = self.get_box(span)
        overlaps = (left.box.get_horizontal_overlap(right.box) for left, right in pairwise(self._segments[start:stop]))
        return (
            min(overlaps) > -MAX_SPAN_SPACING * box.height
            and box.width < MAX_SPAN_ASPECT_RATIO * box.height
            and self._prefixes.keys().isdisjoint(range(start + 1, stop))
        )


def render_centered(ink: np.ndarray, side: int = CHARACTER_IMAGE_SIDE) -> np.ndarray:
    """Return a square uint8 image, black on white, with `ink` centered and scaled to seven eighths of `side`."""
    glyph = Image.fromarray(np.rint(255 - 255 * crop_to_ink(ink)).astype(np.uint8))
    glyph_side = side - side // 8
    width, height = (max(1, round(length * glyph_side / max(glyph.size))) for length in glyph.size)
    image = Image.new("L", (side, side), 255)
    image.paste(glyph.resize((width, height), Image.Resampling.BILINEAR), ((side - width) // 2, (side - height) // 2))
    return np.asarray(image)


def _merge_segments(segments: list[Segment]) -> Segment:
    lefts, tops, rights, bottoms = zip(*(segment.box for segment in segments), strict=True)
    mass = sum(segment.mass for segment in segments)
    return Segment(
        component_ids=[component_id for segment in segments for component_id in segment.component_ids],
        box=Box(min(lefts), min(tops), max(rights), max(bottoms)),
        mass=mass,
        centroid_x=sum(segment.mass * segment.centroid_x for segment in segments) / mass,
    )
