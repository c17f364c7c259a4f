"""Building an environment from a job, reading its tasks, and running it within time limits."""
