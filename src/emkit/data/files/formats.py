"""Telling a file's format by its first bytes."""

import re

_READ = {
    "Parquet": rb"PAR1\x15",
    "workbook": rb"PK\x03\x04",
    "gzip": rb"\x1f\x8b",
    "SPSS": rb"\$FL[23]",
    "Stata": rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01",
    "SAS": rb"\0{12}\xc2\xea\x81\x60",
    "SAS transport": rb"HEADER RECORD\*{7}LIB",
}
_UNPACK = "Unpack it first."
_EXPORT = "Save its table as CSV or Parquet."
_NO_TABLE = "It holds no table that can be read."
_REFUSED = {
    rb"\xd0\xcf\x11\xe0": "an .xls workbook, or one with a password. Save the table as xlsx or CSV.",
    rb"BZh\d1AY": f"compressed by bzip2. {_UNPACK}",
    rb"\xfd7zXZ": f"compressed by xz. {_UNPACK}",
    rb"\x28\xb5\x2f\xfd": f"compressed by Zstandard. {_UNPACK}",
    rb"7z\xbc\xaf|Rar!\x1a": f"a 7z or RAR archive. {_UNPACK}",
    rb"ARROW1\0|FEA1\0": f"an Arrow or Feather file. {_EXPORT}",
    rb"Obj\x01": f"an Avro file. {_EXPORT}",
    rb"\x89HDF": f"an HDF5 or netCDF file. {_EXPORT}",
    rb"CDF[\x01\x02\x05]": f"a netCDF file. {_EXPORT}",
    rb"MATLAB \d\.\d MAT": f"a MATLAB file. {_EXPORT}",
    rb"SQLite format 3\0": f"an SQLite database. {_EXPORT}",
    rb"RD[XA][23]\n|X\n\0\0\0": f"an R data file. {_EXPORT}",
    rb"\x80[\x02-\x05]": f"a Python pickle. {_EXPORT}",
    rb"\x93NUMPY": f"a NumPy array. {_EXPORT} In Python, emkit.scan takes it as it is.",
    rb"\0{12}\xc2\xea\x81\x63": "a SAS catalog of formats. Name the .sas7bdat file beside it.",
    rb"%PDF-": f"a PDF document. {_NO_TABLE}",
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|II\*\0|MM\0\*": f"an image. {_NO_TABLE}",
}
SIGNATURE_BYTES = 32


def format_of(signature: bytes) -> str:
    return next((name for name, pattern in _READ.items() if re.match(pattern, signature)), "text")


def why_refused(signature: bytes) -> str | None:
    return next((f"It is {what}" for pattern, what in _REFUSED.items() if re.match(pattern, signature)), None)
