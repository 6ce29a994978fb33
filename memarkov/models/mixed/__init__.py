"""The regression with normal unit effects."""
