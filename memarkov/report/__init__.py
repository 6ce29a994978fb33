"""What users read: numbers and lists as text, warnings and progress bars, and summaries."""
