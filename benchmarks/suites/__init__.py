"""One module per suite. It defines a list `BENCHMARKS`, or `make_benchmarks(input_paths)` if it takes --input."""
