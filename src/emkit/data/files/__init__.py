"""Tables in text, Parquet and xlsx files, read as people save them and written back with results."""

from emkit.data.files.local import LocalFile
from emkit.data.files.table import TableFile, read_lines, read_table

__all__ = ["LocalFile", "TableFile", "read_lines", "read_table"]
