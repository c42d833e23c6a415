"""Prepares a table: reads its rows, settles the type of each column, fits those types and encodes the rows."""
