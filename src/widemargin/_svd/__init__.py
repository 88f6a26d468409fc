"""Singular values, low-rank approximations, and the estimators built on them."""
