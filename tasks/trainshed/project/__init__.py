"""A user's project on disk: loads its recipe file, and writes the starter for a new one."""
