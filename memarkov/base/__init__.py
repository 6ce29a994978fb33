"""The base of every model: what a model supplies, and what it then gets."""
