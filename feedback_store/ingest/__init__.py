"""From files to rows: which log a file is, its lines, and imports."""
