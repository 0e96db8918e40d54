"""Rules that infer the structure of a table: its header, its label, and the role of each column."""
