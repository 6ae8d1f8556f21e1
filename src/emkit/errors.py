"""What emkit raises and warns of."""


class InputError(ValueError):
    """The data, a setting or a file cannot be used. The message names the place."""


class CannotFitError(InputError):
    """The data are sound, but too few for this model. Another model may suit them."""


class FitError(RuntimeError):
    """The input was acceptable, but no usable fit came of it."""


class InferenceError(ValueError):
    """The requested inference does not exist for this fit. The message says why."""


class NoFitError(InferenceError, AttributeError):
    """A result that this model does not have."""


class FitWarning(UserWarning):
    """The fit was returned, but should not be taken at face value."""


class DataWarning(UserWarning):
    """Part of the data was set aside."""


class MissingExtraError(InputError, ImportError):
    """A library that only some models need is not installed. The message says how to get it."""
