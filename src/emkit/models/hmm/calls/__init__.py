"""The methods of a fitted HMM, by job. The estimator names them."""
