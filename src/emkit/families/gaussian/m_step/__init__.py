"""The best means and covariances, under fixed entries and above the floor."""
