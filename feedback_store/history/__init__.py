"""Reading the history. Nothing here changes a record."""
