"""Latent-variable models fitted by EM: the best optimum, an honest verdict and standard errors by default."""

# Python refuses to import these once the main thread has ended, and a fit in another thread may need them after that.
import concurrent.futures.process
import concurrent.futures.thread
from importlib import import_module
from typing import TYPE_CHECKING, Any

from emkit.registry import MODELS

if TYPE_CHECKING:
    from emkit import families as families
    from emkit.data.files.frames import read as read
    from emkit.data.intervals import Intervals as Intervals
    from emkit.data.out_of_core.scan import scan as scan
    from emkit.encoding.survey import SurveyDesign as SurveyDesign
    from emkit.engine.model import Model as Model
    from emkit.engine.stopping import StopReason as StopReason
    from emkit.errors import DataWarning as DataWarning
    from emkit.errors import FitError as FitError
    from emkit.errors import FitWarning as FitWarning
    from emkit.errors import InferenceError as InferenceError
    from emkit.errors import InputError as InputError
    from emkit.estimator.own_models import Fit as Fit
    from emkit.estimator.own_models import check as check
    from emkit.estimator.own_models import fit as fit
    from emkit.estimator.own_models import iterate as iterate
    from emkit.families import Density as Density
    from emkit.families import Family as Family
    from emkit.imputation.multiple import impute as impute
    from emkit.imputation.pooling import Pooled as Pooled
    from emkit.imputation.pooling import pool as pool
    from emkit.latent_classes import ThreeStep as ThreeStep
    from emkit.latent_classes import three_step as three_step
    from emkit.models.bayesian.estimator import BayesianGaussianMixture as BayesianGaussianMixture
    from emkit.models.experts.estimator import MixtureOfExperts as MixtureOfExperts
    from emkit.models.factors.estimator import FactorAnalysis as FactorAnalysis
    from emkit.models.gaussian.estimator import GaussianMixture as GaussianMixture
    from emkit.models.gaussian.estimator import pearson_moments as pearson_moments
    from emkit.models.hmm.estimator import HMM as HMM
    from emkit.models.kmeans.estimator import KMeans as KMeans
    from emkit.models.mixed.estimator import MixedModel as MixedModel
    from emkit.models.mixture.estimator import Mixture as Mixture
    from emkit.models.neural.estimator import Diffusion as Diffusion
    from emkit.models.neural.estimator import VariationalAutoencoder as VariationalAutoencoder
    from emkit.models.state_space.estimator import DynamicFactors as DynamicFactors
    from emkit.models.state_space.estimator import StateSpace as StateSpace
    from emkit.models.state_space.estimator import StructuralSeries as StructuralSeries
    from emkit.models.topics.estimator import TopicModel as TopicModel
    from emkit.parameters import Positive as Positive
    from emkit.parameters import PositiveDefinite as PositiveDefinite
    from emkit.parameters import Probability as Probability
    from emkit.parameters import Real as Real
    from emkit.parameters import Simplex as Simplex
    from emkit.scikit import cluster as cluster
    from emkit.scikit import load as load
    from emkit.selection import Selection as Selection
    from emkit.selection import likelihood_ratio_test as likelihood_ratio_test
    from emkit.selection import select as select

__version__ = "0.1.0"

# Each name is imported when it is first used, so that `import emkit` and `emkit --help` stay quick.
_HOMES = {
    "data.files.frames": ["read"],
    "data.intervals": ["Intervals"],
    "data.out_of_core.scan": ["scan"],
    "encoding.survey": ["SurveyDesign"],
    "families": ["Density", "Family"],
    "engine.model": ["Model"],
    "engine.stopping": ["StopReason"],
    "errors": ["DataWarning", "FitError", "FitWarning", "InferenceError", "InputError"],
    "estimator.own_models": ["Fit", "check", "fit", "iterate"],
    "imputation.multiple": ["impute"],
    "imputation.pooling": ["Pooled", "pool"],
    "latent_classes": ["ThreeStep", "three_step"],
    "models.gaussian.estimator": ["pearson_moments"],
    "parameters": ["Positive", "PositiveDefinite", "Probability", "Real", "Simplex"],
    "scikit": ["cluster", "load"],
    "selection": ["Selection", "likelihood_ratio_test", "select"],
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names}
__all__ = sorted([*_HOME_OF, *MODELS])


def __getattr__(name: str) -> Any:
    if name in ("families", "testing"):
        return import_module(f"emkit.{name}")
    if name in MODELS:
        return import_module("emkit.scikit").exported(name)
    if name not in _HOME_OF:
        raise AttributeError(f"module 'emkit' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"emkit.{_HOME_OF[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
