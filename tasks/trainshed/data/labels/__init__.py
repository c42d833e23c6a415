"""The kinds of label: what each holds, how it is fitted, and what it is scored by. None needs TensorFlow."""
