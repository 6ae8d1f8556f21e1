"""What was observed: rows, their columns, their batches, and the files they come from."""

from emkit.data.annotations import read_weights
from emkit.data.batches import add_up
from emkit.data.columns import Column
from emkit.data.containers import as_table, columns_of
from emkit.data.rows import Rows
from emkit.data.table import Table
from emkit.data.threads import serial_blas
