"""Metrics, outliers, label choice and label issues: plain arrays in, plain results out."""
