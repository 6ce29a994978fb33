"""What every model shares: the statsmodels subclass, its results, derived quantities and saving."""
