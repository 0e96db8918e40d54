"""Choosing a device, and the searches of `device_cases.py`: on a GPU if there is one, and otherwise interpreted."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from support.processes import run_python

from nearkin.runtime.errors import InputError
from nearkin.search import Index
from nearkin.search.backends.cuda import availability

requires_cuda_extra = pytest.mark.skipif(
    not (find_spec("torch") and find_spec("triton")), reason="needs the cuda extra"
)


@requires_cuda_extra
def test_device_cases_pass():
    """Triton reads TRITON_INTERPRET on import, so the cases need their own process."""
    import torch

    cases = Path(__file__).with_name("device_cases.py")
    is_interpreted = not torch.cuda.is_available()
    output = run_python("-m", "pytest", "-q", "-p", "no:cacheprovider", cases, TRITON_INTERPRET=int(is_interpreted))
    assert " passed" in output


def test_a_cpu_search_loads_no_torch():
    code = "import sys, nearkin; nearkin.Index([[0], [1]]).search([[1]]); print({'torch', 'triton'} & {*sys.modules})"
    assert run_python("-c", code).strip() == "set()"


@pytest.mark.parametrize("device", ["gpu", "cuda:", "cuda:-1", "cuda:0 ", "mps", 0])
def test_an_unknown_device_is_rejected(device):
    with pytest.raises(InputError, match=r"device\W* must be cpu, cuda or cuda:N"):
        Index(np.eye(2), device=device)


def test_a_missing_package_names_the_extra(monkeypatch):
    monkeypatch.setattr(availability, "REQUIRED_PACKAGES", ("nearkin_missing_package",))
    with pytest.raises(InputError, match=r"requires PyTorch and Triton. Install nearkin\[cuda\]"):
        Index(np.eye(2), device="cuda")


@requires_cuda_extra
@pytest.mark.parametrize(
    ("device_count", "capability", "message"),
    [(0, None, "requires an NVIDIA GPU"), (1, None, "the last GPU is cuda:0"), (2, (7, 5), "compute capability 8.0")],
)
def test_a_missing_or_old_gpu_is_rejected(monkeypatch, device_count, capability, message):
    monkeypatch.setattr("nearkin.search.backends.cuda.device.IS_INTERPRETED", False)
    monkeypatch.setattr("torch.version.cuda", "13.0")
    monkeypatch.setattr("torch.cuda.is_available", lambda: device_count > 0)
    monkeypatch.setattr("torch.cuda.device_count", lambda: device_count)
    monkeypatch.setattr("torch.cuda.get_device_capability", lambda _index: capability)
    monkeypatch.setattr("torch.cuda.get_device_name", lambda _index: "Tesla T4")
    with pytest.raises(InputError, match=message):
        Index(np.eye(2), device="cuda:1")
