"""Tables in CSV and Parquet files, read as people save them and written back with results."""

from emkit.data.files.table import TableFile, read_lines, read_table

__all__ = ["TableFile", "read_lines", "read_table"]
