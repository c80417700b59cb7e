"""The SQLite file: its tables and views, connections, keys and locks."""
