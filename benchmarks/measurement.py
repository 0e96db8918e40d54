"""Timing one contender in the current process. As a script, it times a pickled (contender, inputs) pair."""

import dataclasses
import json
import pickle
import sys
import time
from pathlib import Path

import psutil
from threadpoolctl import threadpool_info

from benchmarks.definitions import SelfTimed, TimedCall

if sys.platform != "win32":
    import resource

MIN_TOTAL_SECONDS = 1.0


@dataclasses.dataclass(frozen=True)
class Measurement:
    seconds: float  # of the fastest run
    first_run_seconds: float
    peak_megabytes: float
    notes: list[str]  # the BLAS kernels in use, and the contender's own note

    def print_json(self) -> None:
        print(json.dumps(dataclasses.asdict(self)))


def measure_call(call: TimedCall, *, needs_warm_up: bool = False) -> tuple[Measurement, object]:
    """Repeat `call` for a second, after a first run that compiles if it `needs_warm_up`. Also return a result."""
    first_run_seconds, result = time_call(call)
    run_seconds = [first_run_seconds]
    min_run_count = 3 if needs_warm_up else 1
    deadline = time.perf_counter() + MIN_TOTAL_SECONDS - (0 if needs_warm_up else first_run_seconds)
    while len(run_seconds) < min_run_count or time.perf_counter() < deadline:
        seconds, result = time_call(call)
        run_seconds.append(seconds)
    notes = sorted({library["architecture"] for library in threadpool_info() if library.get("architecture")})
    if isinstance(result, SelfTimed) and result.note:
        notes.append(result.note)
    return Measurement(min(run_seconds), first_run_seconds, get_peak_megabytes(), notes), result


def time_call(call: TimedCall) -> tuple[float, object]:
    """Return the seconds that `call` took, or that it reported, and its result."""
    start_time = time.perf_counter()
    result = call()
    elapsed_seconds = time.perf_counter() - start_time
    return (result.seconds if isinstance(result, SelfTimed) else elapsed_seconds), result


def get_peak_megabytes() -> float:
    """Return the peak resident memory of this process or of its largest child."""
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset / 1e6
    peak = max(resource.getrusage(target).ru_maxrss for target in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return peak * bytes_per_unit / 1e6


if __name__ == "__main__":
    contender, inputs = pickle.loads(Path(sys.argv[1]).read_bytes())
    measure_call(contender(*inputs))[0].print_json()
