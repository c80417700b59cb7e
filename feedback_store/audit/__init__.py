"""What was decided, and whether it was right."""
