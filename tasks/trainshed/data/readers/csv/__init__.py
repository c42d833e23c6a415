"""Reads CSV files, as spreadsheets and scripts write them. DuckDB finds their dialect and parses them."""
