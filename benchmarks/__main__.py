"""Time nearkin and its peers, each in its own process, and print a Markdown table. A ratio above 1 favors nearkin."""

import argparse
import dataclasses
import json
import os
import pkgutil
import platform
import re
import sys
import tempfile
from importlib import metadata
from pathlib import Path

from benchmarks import suites
from benchmarks.definitions import Benchmark, Contender, OnPeerPython
from benchmarks.measurement import Measurement
from benchmarks.processes import ContenderError, find_peer_python, get_processor_info, make_environment, run_module
from benchmarks.worker import NEARKIN, Request, list_benchmarks

REPORTED_PACKAGES = ("nearkin", "numba", "numpy", "scipy", "scikit-learn", "faiss-cpu")
REPORTED_PEER_PACKAGES = ("scikit-learn-intelex", "pykdtree", "pynanoflann", "scikit-image")
VECTOR_FLAGS = ("avx2", "avx_vnni", "avx512_vnni", "avx512vnni", "asimddp")


def run_worker(request: Request, source_tree: Path | None = None) -> object:
    environment = make_environment(request.contender_name, source_tree)
    return run_module(sys.executable, ["benchmarks.worker"], environment, json.dumps(dataclasses.asdict(request)))


def measure_peer(request: Request, contender: Contender) -> Measurement | None:
    """Return None if the peer fails, which the table then shows."""
    try:
        if not isinstance(contender, OnPeerPython):
            return Measurement(**run_worker(request))
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "job.pickle")
            run_worker(dataclasses.replace(request, export_path=str(path)))
            environment = make_environment(request.contender_name)
            return Measurement(**run_module(find_peer_python(), ["benchmarks.measurement", path], environment))
    except ContenderError as error:
        cause = str(error).splitlines()[-1]
        print(f"{request.contender_name} failed on {request.benchmark_name}: {cause}", file=sys.stderr)
        return None


def measure_source_trees(request: Request, source_trees: list[Path | None], round_count: int) -> list[Measurement]:
    """Time nearkin from each tree, where None is the installed one. Rounds alternate, so all meet the same noise."""
    rounds = []
    for round_index in range(round_count):
        round_request = dataclasses.replace(request, should_check=round_index == 0)
        rounds.append([Measurement(**run_worker(round_request, source_tree)) for source_tree in source_trees])
    return [min(measurements, key=lambda item: item.seconds) for measurements in zip(*rounds, strict=True)]


def select_peers(peers: dict[str, Contender], pattern: str) -> dict[str, Contender]:
    return {name: contender for name, contender in peers.items() if re.search(pattern, name)}


def format_peer(name: str, measurement: Measurement | None) -> str:
    if measurement is None:
        return f"{name} FAILED"
    notes = f" ({', '.join(measurement.notes)})" if measurement.notes else ""
    return f"{name} {measurement.seconds:.3g}{notes}"


def run_benchmark(benchmark: Benchmark, options: argparse.Namespace) -> list[str]:
    """Return the cells of the benchmark's table row."""
    request = Request(options.suite, options.input, benchmark.name, NEARKIN)
    source_trees = [None, options.baseline] if options.baseline else [None]
    own, *baselines = measure_source_trees(request, source_trees, options.rounds)
    peers = {
        name: measure_peer(dataclasses.replace(request, contender_name=name), contender)
        for name, contender in select_peers(benchmark.peers | benchmark.approximate_peers, options.peers).items()
    }
    exact_peer_seconds = [peer.seconds for name, peer in peers.items() if peer and name in benchmark.peers]
    return [
        benchmark.name,
        f"{own.seconds:.3g}",
        f"{min(exact_peer_seconds) / own.seconds:.2f}×" if exact_peer_seconds else "",
        "; ".join(format_peer(name, peer) for name, peer in peers.items()),
        f"{own.first_run_seconds:.3g}",
        f"{own.peak_megabytes:.0f}",
        *(f"{baseline.seconds:.3g} ({baseline.seconds / own.seconds:.2f}×)" for baseline in baselines),
    ]


def describe_machine(uses_peer_python: bool) -> str:
    processor = get_processor_info()
    flags = ", ".join(flag for flag in VECTOR_FLAGS if flag in processor["flags"])
    packages = [package for name in REPORTED_PACKAGES for package in metadata.distributions(name=name)]
    if uses_peer_python:
        search_path = [str(path) for path in find_peer_python().parents[1].glob("[Ll]ib/**/site-packages")]
        packages += [
            package
            for name in REPORTED_PEER_PACKAGES
            for package in metadata.distributions(name=name, path=search_path)
        ]
    versions = ", ".join(f"{package.name} {package.version}" for package in packages)
    return f"{processor['brand_raw']} ({flags}), {os.cpu_count()} cores; Python {platform.python_version()}, {versions}"


def print_row(cells: list[str]) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def parse_source_tree(text: str) -> Path:
    if not Path(text, "src/nearkin").is_dir():
        raise argparse.ArgumentTypeError(f"{text} has no src/nearkin")
    return Path(text).resolve()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suite", choices=[module.name for module in pkgutil.iter_modules(suites.__path__)])
    parser.add_argument("--list", action="store_true", help="print the benchmarks' names, and run nothing")
    parser.add_argument("--only", default="", metavar="REGEX", help="the benchmarks to run")
    parser.add_argument("--peers", default="", metavar="REGEX", help='the peers to run; "none" matches no peer')
    parser.add_argument(
        "--input", action="append", default=[], type=os.path.abspath, metavar="FILE", help="for the embeddings suite"
    )
    parser.add_argument("--baseline", type=parse_source_tree, metavar="CHECKOUT", help="another nearkin to time too")
    parser.add_argument("--rounds", type=int, default=1, metavar="N", help="keep nearkin's best of N processes")
    return parser.parse_args()


def main() -> None:
    options = parse_arguments()
    benchmarks = [item for item in list_benchmarks(options.suite, options.input) if re.search(options.only, item.name)]
    if options.list:
        print(*(benchmark.name for benchmark in benchmarks), sep="\n")
        return
    peers = [peer for benchmark in benchmarks for peer in select_peers(benchmark.peers, options.peers).values()]
    print(describe_machine(uses_peer_python=any(isinstance(peer, OnPeerPython) for peer in peers)), end="\n\n")
    headings = ["Benchmark", "Seconds", "Ratio to the fastest exact peer", "Peers", "First run", "Peak MB"]
    if options.baseline:
        headings.append("Baseline")
    print_row(headings)
    print_row(["---"] * len(headings))
    for benchmark in benchmarks:
        try:
            print_row(run_benchmark(benchmark, options))
        except ContenderError as error:
            sys.exit(f"nearkin failed on {benchmark.name}:\n{error}")


if __name__ == "__main__":
    main()
