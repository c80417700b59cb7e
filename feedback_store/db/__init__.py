"""The SQLite file: connections, schema, ids, filters, locks and upgrades."""
