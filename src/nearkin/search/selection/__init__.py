"""Selecting the nearest eligible rows: top-k selectors, sorting, row filters and radius search."""
