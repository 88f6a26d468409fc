"""Kernel machines on a fixed number of basis vectors, for millions of rows."""
