"""Starts and sizes Spark applications: Java, spark-submit's arguments, the session and its errors."""
