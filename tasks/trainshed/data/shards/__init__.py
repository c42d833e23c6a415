"""Prepared data as it is stored: Arrow shards, their manifest, and which row goes into which shard."""
