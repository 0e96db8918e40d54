"""One module for each command. They import the workflow lazily, so that `--help` loads no heavy library."""
