"""The back end that runs a job on a Ray cluster. No other package imports Ray."""
