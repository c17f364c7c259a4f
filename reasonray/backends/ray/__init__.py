"""The thin shell of Ray around everything else, and its only importer."""
