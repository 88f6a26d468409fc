"""What every estimator shares: its state, its limits, and classes with their weights."""
