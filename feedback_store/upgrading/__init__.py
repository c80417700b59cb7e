"""Bringing a store up to this version: its format, its rules and its views."""
