"""A fake AWS on this machine, which really carries out a run's EMR requests."""
