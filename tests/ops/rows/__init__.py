"""Rows of the table of operations, a file for each family. `../table.py` has the format."""
