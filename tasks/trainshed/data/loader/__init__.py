"""Reads shards into batches in a worker, in an order that does not depend on the number of workers."""
