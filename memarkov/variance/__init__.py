"""What robust standard errors rest on: the independent draws of a panel, and the evidence that they give."""
