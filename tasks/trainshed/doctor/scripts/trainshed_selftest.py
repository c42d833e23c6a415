"""The training script of `trainshed selftest`."""

from trainshed.worker.selftest.checks import main

main()
