"""A run's records in the store: attempts, stage results, snapshots, scores, timings and the `latest` pointer."""
