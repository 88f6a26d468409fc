"""The kernels, and scoring by sums of their values."""
