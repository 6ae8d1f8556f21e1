"""Rows that count by their direction alone."""

from emkit.families.directions.family import VonMisesFisher
