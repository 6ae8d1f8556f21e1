"""What a fitted HMM does with data, as base classes of the estimator with one job each."""
