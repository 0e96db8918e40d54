"""Removing connected components that are not writing: frames, specks and cropped parts of adjacent characters."""

import numpy as np
from scipy import ndimage

from nearkin.features.handwriting.ruled_lines import remove_ruled_lines
from nearkin.features.handwriting.stroke_statistics import estimate_stroke_contrast, estimate_stroke_mass

EIGHT_CONNECTIVITY = np.ones((3, 3), bool)
MIN_COMPONENT_CONTRAST = 0.2  # relative to a stroke's

# Frames. Extents are fractions of the image's side, and a divisor gives a margin as a part of a side.
MIN_FRAME_EXTENT = 0.6
MIN_STRIP_EXTENT = 0.9
MAX_CHARACTER_EXTENT = 0.66
INTERIOR_MARGIN_DIVISOR = 6
STRIP_MARGIN_DIVISOR = 4
CHARACTER_STRIP_MARGIN_DIVISOR = 16
STRIP_NEIGHBORHOOD_DIVISOR = 10
MAX_STRIP_NEIGHBOR_AREA = 0.01  # relative to the strip's
FRAME_DILATION_SIZE = 5
MIN_CONTRAST_TO_FRAME = 0.1
MIN_INTERIOR_CONTRAST = 0.4  # relative to the maximum outside the frame
MIN_FRAMED_WRITING_EXTENT = 0.08

# Components. Masses, sizes and distances are relative to the main component's mass or size.
MAX_CROPPED_EXTENT = 0.2  # of the image's shorter side
CROPPED_MASS_WEIGHT = 0.05
MIN_CHARACTER_MASS = 0.15
MIN_CHARACTER_SIZE = 0.4
MIN_FRAGMENT_MASS = 0.004
MAX_CROPPED_DISTANCE = 0.03
DISTANCE_PER_ROOT_MASS = 2.5
DISTANCE_CAP = 0.7
DISTANCE_OFFSET = 0.1
MAX_FRAGMENT_CHAIN_LENGTH = 3
MAX_ANCHOR_COUNT = 64  # keeps the distance matrix linear in the number of components

# Contrast equalization.
MIN_LOCAL_CONTRAST = 0.45  # relative to a stroke's
SHARPENING_GAIN = 1.5
SHARPENING_OFFSET = 0.3


def remove_clutter(ink: np.ndarray) -> np.ndarray:
    """Return only the strokes, at a uniform intensity of 1, from each pixel's contrast with the background."""
    ink = remove_ruled_lines(ink)
    labels, component_count = _label_components(ink)
    is_frame = _detect_frames(labels, component_count)
    if is_frame.any():
        unframed = np.where(ndimage.maximum_filter(is_frame[labels], FRAME_DILATION_SIZE), 0, ink)
        if _has_interior_writing(unframed, ink.max()):
            # A frame may have far more contrast than the strokes, so the threshold is computed again.
            ink = unframed
            labels, component_count = _label_components(ink)
    is_writing = _detect_writing(ink, labels, component_count)
    return _equalize_contrast(np.where(is_writing[labels], ink, 0))


def _label_components(ink: np.ndarray) -> tuple[np.ndarray, int]:
    return ndimage.label(ink > MIN_COMPONENT_CONTRAST * estimate_stroke_contrast(ink), EIGHT_CONNECTIVITY)


def _has_interior_writing(unframed: np.ndarray, frame_contrast: float) -> bool:
    margin = max(1, min(unframed.shape) // INTERIOR_MARGIN_DIVISOR)
    threshold = max(MIN_CONTRAST_TO_FRAME * frame_contrast, MIN_INTERIOR_CONTRAST * unframed.max())
    ink_row_count = (unframed[margin:-margin, margin:-margin] > threshold).any(axis=1).sum()
    return ink_row_count > MIN_FRAMED_WRITING_EXTENT * min(unframed.shape)


def _detect_frames(labels: np.ndarray, component_count: int) -> np.ndarray:
    """Return a mask over label values, true for a box, or a strip or corner along the border, that spans the image."""
    is_frame = np.zeros(component_count + 1, bool)
    min_height, min_width = (MIN_FRAME_EXTENT * side for side in labels.shape)
    for label, bounds in enumerate(ndimage.find_objects(labels), 1):
        height, width = labels[bounds].shape
        if height < min_height and width < min_width:
            continue
        is_box = height > min_height and width > min_width and _is_hollow(labels[bounds] == label)
        is_frame[label] = is_box or _is_border_strip(labels, label, height, width)
    return is_frame


def _is_hollow(mask: np.ndarray) -> bool:
    height, width = mask.shape
    rows = slice(height // INTERIOR_MARGIN_DIVISOR, -height // INTERIOR_MARGIN_DIVISOR)
    columns = slice(width // INTERIOR_MARGIN_DIVISOR, -width // INTERIOR_MARGIN_DIVISOR)
    return not mask[rows, columns].any()


def _is_border_strip(labels: np.ndarray, label: int, height: int, width: int) -> bool:
    """Return whether the component `label`, of size `height` × `width`, is an isolated strip along the border."""
    if height <= MIN_STRIP_EXTENT * labels.shape[0] and width <= MIN_STRIP_EXTENT * labels.shape[1]:
        return False
    # In an elongated image, a component that spans only the shorter side may be the first character of a line.
    is_character_sized = max(height, width) < MAX_CHARACTER_EXTENT * max(labels.shape)
    margin_divisor = CHARACTER_STRIP_MARGIN_DIVISOR if is_character_sized else STRIP_MARGIN_DIVISOR
    margin = max(1, min(labels.shape) // margin_divisor)
    mask = labels == label
    if mask[margin:-margin, margin:-margin].any():
        return False
    # A detached base stroke of a tightly cropped character is also along the border, but near other components.
    neighborhood = labels[ndimage.maximum_filter(mask, max(labels.shape) // STRIP_NEIGHBORHOOD_DIVISOR | 1)]
    return np.count_nonzero((neighborhood > 0) & (neighborhood != label)) < MAX_STRIP_NEIGHBOR_AREA * mask.sum()


def _detect_writing(ink: np.ndarray, labels: np.ndarray, component_count: int) -> np.ndarray:
    """Return a mask over label values, true for a character, or a fragment that is near enough to one for its mass."""
    if component_count < 2:
        return np.arange(component_count + 1) > 0
    bounds = ndimage.find_objects(labels)
    starts = np.array([(rows.start, columns.start) for rows, columns in bounds])
    stops = np.array([(rows.stop, columns.stop) for rows, columns in bounds])
    extents = stops - starts
    sizes = extents.max(axis=1)
    masses = np.bincount(labels.ravel(), ink.ravel())[1:]
    # A component that touches the border and extends only slightly inward is a cropped part of something else.
    touches_border = (starts == 0) | (stops == ink.shape)
    is_cropped = (touches_border & (extents < MAX_CROPPED_EXTENT * min(ink.shape))).any(axis=1)
    main_index = np.argmax(np.where(is_cropped, CROPPED_MASS_WEIGHT, 1) * masses)
    relative_masses = masses / masses[main_index]
    is_writing = (relative_masses > MIN_CHARACTER_MASS) & (sizes > MIN_CHARACTER_SIZE * sizes[main_index]) & ~is_cropped
    is_writing[main_index] = True
    relative_distances = np.minimum(DISTANCE_PER_ROOT_MASS * np.sqrt(relative_masses), DISTANCE_CAP) - DISTANCE_OFFSET
    max_distances = sizes[main_index] * np.where(is_cropped, MAX_CROPPED_DISTANCE, relative_distances)
    for _ in range(MAX_FRAGMENT_CHAIN_LENGTH):  # a faint stroke may be broken into several fragments
        anchors = np.flatnonzero(is_writing)[np.argsort(-masses[is_writing])[:MAX_ANCHOR_COUNT]]
        separations = np.maximum(starts[:, None] - stops[anchors], starts[anchors] - stops[:, None])
        distances = np.maximum(separations.max(axis=2).min(axis=1), 0)  # Chebyshev, between bounding boxes
        is_writing |= (distances <= max_distances) & (relative_masses > MIN_FRAGMENT_MASS)
    return np.concatenate([[False], is_writing])


def _equalize_contrast(ink: np.ndarray) -> np.ndarray:
    """Divide by the local maximum, in place, which strengthens faint strokes; then sharpen blurred edges."""
    stroke_contrast = estimate_stroke_contrast(ink)
    if not stroke_contrast:
        return ink
    [bounds] = ndimage.find_objects((ink > 0).view(np.uint8))
    stroke_width = int(estimate_stroke_mass(ink, stroke_contrast) / stroke_contrast)
    local_contrast = ndimage.maximum_filter(ink[bounds], 2 * stroke_width + 3)
    local_contrast = np.clip(local_contrast, MIN_LOCAL_CONTRAST * stroke_contrast, stroke_contrast)
    ink[bounds] = np.clip(SHARPENING_GAIN * ink[bounds] / local_contrast - SHARPENING_OFFSET, 0, 1)
    return ink
