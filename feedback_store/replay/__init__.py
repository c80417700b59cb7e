"""Deciding when to replay, and doing it."""
