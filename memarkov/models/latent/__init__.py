"""What regressions with unobserved differences between units share: classes, and normal unit effects."""
