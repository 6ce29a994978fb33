"""From the user's table to a panel, its distinct patterns and its design matrices."""
