"""The predictions of each step that a backtest sets against data, for the models that have a quick way."""
