"""`PathSearchCV`, which sorts its candidates into paths that can share work."""
