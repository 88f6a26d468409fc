"""Singular values, and the estimators that rest on them."""
