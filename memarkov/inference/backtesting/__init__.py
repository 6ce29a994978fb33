"""Actual against expected moves.

`trials` finds the observations, `predictive` their probabilities, and `scoring` sums them by group. `judging` gives
the ranges and the test, and `run` puts it all together.
"""
