"""A run of ten steps, from the command to the report, against importing TensorFlow and Keras. Each has a new store."""

import subprocess
import sys
import tempfile
import time

from benchmarks.product import print_table, spread

COMMANDS = {
    "Importing TensorFlow and Keras": ["-c", "import tensorflow, keras"],
    "`digits`, one worker": ["-m", "trainshed", "run", "digits", "--workers", "1", "--set", "train.steps=10"],
}


def seconds(arguments):
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, check=True)
        return time.perf_counter() - began


def main(rounds):
    times = [[seconds(arguments) for arguments in COMMANDS.values()] for _ in range(rounds)]
    rows = [
        [name, spread([each[n] for each in times], ".1f"), spread([each[n] / each[0] for each in times], ".2f")]
        for n, name in enumerate(COMMANDS)
    ]
    print_table(["Command", "Seconds", "Times the import"], rows)
