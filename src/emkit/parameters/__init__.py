"""Constraints on parameters, declared once.

A constraint gives a parameter its validation, its count for BIC, its free coordinates with their
chain rule, and the scale on which its intervals are symmetric.
"""

from emkit.parameters.coefficients import Coefficients, Escape
from emkit.parameters.constraint import Chart, Constraint, Metric
from emkit.parameters.elementwise import Positive, Probability, Real
from emkit.parameters.matrices import PositiveDefinite
from emkit.parameters.shared import Shared
from emkit.parameters.simplex import Simplex
from emkit.parameters.space import Coordinates, Space, as_numbers
