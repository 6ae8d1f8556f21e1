"""The base class of every ready-made model, and all that it gives them."""

from emkit.estimator.base import AnyFitted, Estimator
from emkit.estimator.out_of_core import a_label, a_number, by_component, row_by_row
from emkit.estimator.plotting import Plot, Request, positions
from emkit.estimator.refusals import refusing
from emkit.estimator.spec import ModelSpec
from emkit.estimator.stopping import Callback
from emkit.estimator.view import View, numbered
