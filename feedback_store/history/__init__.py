"""Reading the history, and changing what may be replayed of it."""
