"""Where a run's sampling and training are carried out: `ray` on a cluster, and `local` in one process.

The modules beside those two packages are what they share.
"""
