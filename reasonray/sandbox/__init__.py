"""Runs model-written Python in confined processes. docs/code.md says what that does and does not protect."""
