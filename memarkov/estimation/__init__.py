"""The search for a likelihood's best optimum, and its sources of starts."""
