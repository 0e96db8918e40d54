"""Infrastructure for every other package: errors, files, JIT compilation, threads and progress bars."""
