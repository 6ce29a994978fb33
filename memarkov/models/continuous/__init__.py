"""Chains in continuous time."""
