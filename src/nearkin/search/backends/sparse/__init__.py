"""An inverted index for CSR rows. Results are bit-identical to those for the same rows stored densely."""
