"""The back end that samples and trains in the driver's own process, without Ray."""
