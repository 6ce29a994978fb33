"""Comparisons and tests that span models, or need none."""
