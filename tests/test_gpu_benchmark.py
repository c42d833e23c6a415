import shutil
import sys
from pathlib import Path

import pytest

from tests.support.commands import Command


@pytest.mark.extended
@pytest.mark.skipif(not shutil.which("micromamba"), reason="PyTorch is installed with micromamba")
def test_the_gpu_benchmark_runs_at_tiny_sizes_on_a_cpu():
    program = (sys.executable, "-m", "benchmarks")
    output = Command("gpu", "--rounds=1", program=program, cwd=Path(__file__).parents[1]).finish().output
    rows = [line.strip("| ").split(" | ") for line in output.splitlines() if line.startswith("| ")][2:]
    assert [row[0] for row in rows] == [name for name in ("resnet", "transformer", "lstm", "clicks") for _ in range(4)]
    assert all(float(row[3]) > 0 and float(row[5]) > 0 for row in rows)
