"""The process that loads one benchmark's inputs and times one contender. It reads a `Request` from standard input."""

import json
import pickle
import sys
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from benchmarks.definitions import Benchmark
from benchmarks.measurement import measure_call

NEARKIN = "nearkin"


@dataclass(frozen=True)
class Request:
    suite: str
    input_paths: list[str]
    benchmark_name: str
    contender_name: str
    should_check: bool = False
    export_path: str | None = None  # if set, the contender and its inputs are pickled there, and nothing is timed


def list_benchmarks(suite: str, input_paths: list[str]) -> list[Benchmark]:
    module = import_module(f"benchmarks.suites.{suite}")
    if hasattr(module, "BENCHMARKS"):
        return module.BENCHMARKS
    return module.make_benchmarks([Path(path) for path in input_paths])


def handle_request(request: Request) -> None:
    benchmarks = {benchmark.name: benchmark for benchmark in list_benchmarks(request.suite, request.input_paths)}
    benchmark = benchmarks[request.benchmark_name]
    contender = ({NEARKIN: benchmark.nearkin} | benchmark.peers | benchmark.approximate_peers)[request.contender_name]
    inputs = benchmark.load_inputs()
    if request.export_path:
        Path(request.export_path).write_bytes(pickle.dumps((contender, inputs)))
        print(json.dumps(None))
        return
    measurement, result = measure_call(contender(*inputs), needs_warm_up=request.contender_name == NEARKIN)
    if request.should_check and benchmark.check_result:
        benchmark.check_result(result, *inputs)
    measurement.print_json()


if __name__ == "__main__":
    handle_request(Request(**json.load(sys.stdin)))
