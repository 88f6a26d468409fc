"""Dual problems, their solutions, and the solvers that take one to the other."""
