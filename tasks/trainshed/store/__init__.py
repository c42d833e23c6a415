"""Where files live: a folder, S3, HDFS, or a read-only `https://` address."""

from trainshed.store.backend import FileInfo
from trainshed.store.location import Location, absolute_uri

__all__ = ["FileInfo", "Location", "absolute_uri"]
