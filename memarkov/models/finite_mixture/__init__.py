"""Finite mixtures of first-order chains."""
