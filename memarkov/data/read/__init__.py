"""The layouts of the user's table, each read into a panel's fields."""
