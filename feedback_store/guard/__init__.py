"""Checks, restore points and spells: what tells whether replay helps, and undoes it if it harms."""
