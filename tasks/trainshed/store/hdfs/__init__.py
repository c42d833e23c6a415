"""The `hdfs://` backend, over WebHDFS, so that it needs no JVM."""
