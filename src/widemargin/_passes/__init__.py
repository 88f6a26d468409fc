"""Fits that only ever sum over blocks of rows, wherever those rows are kept."""
