"""`AutoSVC` and `AutoSVR`, and the two transformers of their pipelines."""
