"""Choosing among models: criteria, cross-validation and the outcome of a search."""
