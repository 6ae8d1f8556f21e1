"""Each row's distribution given those before it: filters that go on, forecasts, and pseudo-residuals."""
