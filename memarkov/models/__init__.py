"""The models, each composed from the shared parts.

A model with a folder has, from the bottom up: `base` (its coordinates, likelihood and search), `population`, `results`,
and last the class that users call, which names the other two.
"""
