"""Optimisers, covariances and chain algebra on plain arrays."""
