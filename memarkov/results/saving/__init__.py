"""The saved file: its records, their encoding, and migrations from older versions."""
