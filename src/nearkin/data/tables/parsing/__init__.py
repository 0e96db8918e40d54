"""Conversion of one Arrow column to numbers, categories or times."""
