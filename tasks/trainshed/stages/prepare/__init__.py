"""The prepare stage: turns input files into shards on Spark, in two passes."""
