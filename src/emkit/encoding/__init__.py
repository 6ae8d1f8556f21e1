"""From a table to a model's rows, in the same way for the fit and for new data."""

from emkit.encoding.arrangement import Sequenced
from emkit.encoding.base import Encoding
from emkit.encoding.columns import Encoded, by_family_setting, by_one_family
from emkit.encoding.families import FamilyEncoding
from emkit.encoding.observations import Observations
