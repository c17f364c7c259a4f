"""Runs first in every Python process that a test starts.

Most of those live for seconds and spend them importing. A quarter of that time goes to the garbage collector, which
walks the objects of torch and Transformers again and again, and once more at exit.
"""

import atexit
import gc

gc.set_threshold(50_000)
atexit.register(gc.freeze)
