import json
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="needs an address space limit")
def test_corrupt_files_raise_only_clear_errors_under_a_memory_cap(tmp_path):
    command = [sys.executable, "-m", "support.fuzz", tmp_path, "150"]
    report = json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[1], timeout=900))
    assert report["faults"] == {}
    assert report["rejected"] > 1500
    assert report["read"] > 100
