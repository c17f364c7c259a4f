"""What the driver process does: prepare a job, loop over its rounds, commit its stages and show its progress."""
