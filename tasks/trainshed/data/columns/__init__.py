"""Turns records into the columns of a shard: images, table features and tokens."""
