"""The Kalman filter and smoother, in the notation of Durbin and Koopman (2012).

A row's cells are taken one at a time, so a gap is a cell that is passed over, no matrix is inverted, and any variance
may be zero. The `covariances` do not depend on the values, and have a pass of their own before the `means`.
"""
