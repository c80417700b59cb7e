"""All derived state: which records may be drawn, and the weighted draw."""
