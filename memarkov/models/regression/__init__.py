"""The parts of the regression for transition matrices. `regression_tpm` puts them together."""
