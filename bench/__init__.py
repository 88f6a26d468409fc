"""The benchmarks. Run ``python -m bench`` from the repository's root for a list."""
