import subprocess
import sys


def test_scipy_and_the_collector_work_after_keras_is_loaded():
    script = """
import gc, sys
from trainshed.worker.keras_import import load_keras
load_keras()
assert "keras" in sys.modules and gc.isenabled()
from scipy import signal
print(signal.convolve([1, 2], [1, 1]))
"""
    assert subprocess.run([sys.executable, "-c", script], check=True, stdout=subprocess.PIPE).stdout == b"[1 3 2]\n"
