"""Posterior inference for the regression: Bayes and empirical Bayes, jointly or by covariate group."""
