"""Formulas, and the values of their covariates in the data or under a scenario."""
