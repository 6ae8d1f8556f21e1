"""Model files."""

from emkit.persistence.files import load, plain, require_target, write
