"""`LinearSVC` and `LinearSVR`."""
