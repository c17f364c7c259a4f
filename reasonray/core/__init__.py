"""Typed records and errors, which every other package shares."""
