"""What a fit returns: estimates, errors, tests, derived quantities and summaries."""
