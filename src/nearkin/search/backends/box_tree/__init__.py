"""A tiled scan with an optional bounding-box hierarchy, for the additive metrics."""
