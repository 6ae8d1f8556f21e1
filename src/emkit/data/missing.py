"""What counts as a missing value, in any container, file or stream."""

_SPELLINGS = r"NA na N/A n/a N/a #N/A <NA> NaN nan Nan NAN NULL Null null None none NONE missing Missing \N . - ?"
SPELLINGS = ("", *_SPELLINGS.split())
"""Among numbers. Case counts, since Na is sodium."""
