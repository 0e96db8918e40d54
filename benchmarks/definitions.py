"""The types that a suite is made of."""

from collections.abc import Callable
from dataclasses import dataclass, field

type TimedCall = Callable[[], object]
# Takes the benchmark's inputs, does the untimed work (imports, conversion), and returns the call to time.
type Contender = Callable[..., TimedCall]


@dataclass(frozen=True)
class Benchmark:
    """One job, which nearkin and each peer run in a process of their own."""

    name: str
    nearkin: Contender
    load_inputs: Callable[[], tuple[object, ...]] = tuple
    peers: dict[str, Contender] = field(default_factory=dict)
    # These do an easier job, so they are reported but are not candidates for the fastest peer.
    approximate_peers: dict[str, Contender] = field(default_factory=dict)
    check_result: Callable[..., None] | None = None  # takes nearkin's result and the inputs; raises if it is wrong


@dataclass(frozen=True)
class SelfTimed:
    """Returned by a timed call that measured itself, for example to extrapolate from a part of the job."""

    seconds: float
    note: str = ""


@dataclass(frozen=True)
class OnPeerPython:
    """Marks a contender that needs the Python 3.14 environment. It and the inputs are sent there as a pickle."""

    contender: Contender

    def __call__(self, *inputs: object, **options: object) -> TimedCall:
        return self.contender(*inputs, **options)
