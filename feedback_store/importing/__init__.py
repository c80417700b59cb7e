"""Brings feedback in from files. Each format has a small reader in `readers`."""
