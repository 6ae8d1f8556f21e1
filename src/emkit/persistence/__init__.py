"""Model files."""

from emkit.persistence.files import load, plain, write
