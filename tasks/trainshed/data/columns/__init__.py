"""The column types, one in each file. A type checks, fits, encodes and describes the values of a column."""
