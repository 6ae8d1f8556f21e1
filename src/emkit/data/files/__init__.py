"""Tables in text, Parquet and xlsx files, read as people save them and written back with results.

`sources` opens any format as Parquet, which a `TableFile` reads whole or a piece at a time. `layout` says where the
rows begin, `spelling` what is missing, a number or a level, and `roles` which columns and rows are not data.
"""

from emkit.data.files.local import LocalFile
from emkit.data.files.sources import read_lines, read_table, read_tables
from emkit.data.files.table import TableFile

__all__ = ["LocalFile", "TableFile", "read_lines", "read_table", "read_tables"]
