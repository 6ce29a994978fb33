"""Di Cecco's additive models."""
