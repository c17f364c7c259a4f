"""Helpers that several environments share."""
