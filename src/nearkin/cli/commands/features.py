"""`nearkin features`."""

from nearkin.cli.output.terminal import print_line, print_table
lazy from nearkin.features import describe_features


def run_features() -> None:
    """List the names that --features accepts."""
    print_table(["Name", "Description"], describe_features().items(), left_column_count=2)
    print_line()
    print_line("A comma chains steps, and a plus sign concatenates them: --features deskew,hog+color,pca:100")
