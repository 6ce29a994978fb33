"""Chains whose states are hidden: free ones, or the panel's own when they are seen with errors."""
