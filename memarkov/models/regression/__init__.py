"""Regression for transition matrices."""
