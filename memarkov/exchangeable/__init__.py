"""Markov-exchangeable laws: their cells, parameterisations, extendibility and uniform redraws."""
