"""What the column of --weights means, alone or with --strata and --clusters."""

from collections.abc import Mapping

import numpy as np

from emkit import settings
from emkit.arrays import Array
from emkit.data.files import TableFile
from emkit.encoding.observations import WEIGHT_TYPES, resolved_weight_type
from emkit.encoding.survey import SurveyDesign
from emkit.errors import InputError
from emkit.estimator import Estimator
from emkit.fitting import require_declared


def with_design(weights: Array | None, design: Mapping[str, str], source: TableFile) -> Array | SurveyDesign | None:
    columns = {part: source.resolve([name]) for part, name in design.items()}
    parts = {part: source.table(names, as_text=names).cells(0) for part, names in columns.items()}
    return SurveyDesign(weights, **parts) if parts else weights


def declared(estimator: Estimator, weight_type: str, weights: Array | SurveyDesign | None) -> Estimator:
    """With its `weight_type`. The command prints errors and criteria, so it stops where Python would withhold those."""
    settings.choice("--weight-type", weight_type, WEIGHT_TYPES)
    if isinstance(weights, SurveyDesign):
        if weight_type == "frequency":
            raise InputError("--strata and --clusters go with sampling weights. Leave out --weight-type frequency.")
        return estimator
    if weights is None and weight_type != "auto":
        raise InputError("--weight-type says what --weights mean, so it needs that column too.")
    if weights is None or estimator.spec.objective == "inertia":  # Centres are the same under either meaning.
        return estimator
    require_declared(resolved_weight_type(weight_type, weights[~np.isnan(weights)]))
    if "weight_type" in estimator.get_params():
        return estimator._with(weight_type=weight_type)
    if weight_type == "sampling":
        raise InputError(f"{estimator.spec.name} takes only weights that count rows, and no --weight-type sampling.")
    return estimator
