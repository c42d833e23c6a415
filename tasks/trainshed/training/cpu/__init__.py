"""Speed-ups that apply only on the CPU. Each gives TensorFlow's result up to rounding, and is off on a GPU.

Other code imports them from here, never from the modules below.
"""

from trainshed.training.cpu.all_reduce import SharedMemoryAllReduce
from trainshed.training.cpu.convolution import never_alone, speed_up_convolutions
from trainshed.training.cpu.gradients import cross_entropy, scaled
from trainshed.training.cpu.lstm import speed_up_lstms
from trainshed.training.cpu.ring import ConcurrentRings

__all__ = [
    "ConcurrentRings",
    "SharedMemoryAllReduce",
    "cross_entropy",
    "never_alone",
    "scaled",
    "speed_up_convolutions",
    "speed_up_lstms",
]
