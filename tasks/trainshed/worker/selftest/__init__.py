"""What each worker of `trainshed selftest` checks."""
