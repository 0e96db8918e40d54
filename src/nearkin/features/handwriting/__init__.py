"""Features for images of one handwritten character.

`ink` separates the strokes from the background, `clutter` and `ruled_lines` remove marks that are not writing, `pose`
normalizes position, size, slant and stroke width, and `strokes` computes gradient direction histograms of the result.
"""
