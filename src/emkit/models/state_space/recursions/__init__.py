"""The Kalman filter, the smoother and simulation, for a system whose matrices are known."""
