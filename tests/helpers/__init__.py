"""Data, strategies and checks that several tests share."""
