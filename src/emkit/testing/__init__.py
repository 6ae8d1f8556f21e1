"""The coherence suite: properties that every family must have, as checks that raise AssertionError.

    from emkit import testing

    testing.check_family(MyFamily(), {"rates": [[1.0], [6.0]]})

`CHECKS` lists them one by one, for a test runner to parametrise over.
"""

from emkit.data import Column
from emkit.testing.coherence import CHECKS, check_family
from emkit.testing.trial import Trial

__all__ = ["CHECKS", "Column", "Trial", "check_family"]
