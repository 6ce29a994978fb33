"""What a model says at one parameter value: matrices, occupancy, forecasts and simulated units."""
