"""Python runs this first in every process that a test starts.

Those processes spend most of their lives importing Ray and torch, and over a quarter of that collecting garbage.
"""

import atexit
import gc

gc.set_threshold(100_000)
atexit.register(gc.freeze)
