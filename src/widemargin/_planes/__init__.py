"""The twin and multi-rank machines, which fit planes on explicit features."""
