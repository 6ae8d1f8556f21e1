"""Angles, and rows that count by their direction alone."""

from emkit.families.directions.circular import VonMises
from emkit.families.directions.family import VonMisesFisher
