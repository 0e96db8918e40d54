"""Reading tables.

1. `formats` reads a file into `RawTable` batches, whose cells keep their spelling.
2. `parsing` converts one column to numbers, categories or times.
3. `inference` holds the rules that decide what the rows and columns are. For training data, the result is a `Schema`.
4. `matching` locates a schema's columns in another table, and `conversion` builds X from them.

`reader.TableReader` runs these steps.
"""
