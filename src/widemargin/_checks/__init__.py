"""Checks of data, parameters and stored attributes."""
