"""Each component's log-density to second order in its parameters, from which models get their information.

The log-density is that of what is observed, so gaps, factors and a t's hidden scale are integrated out already.
"""
