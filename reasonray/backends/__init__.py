"""Where a run's sampling and training are carried out."""
