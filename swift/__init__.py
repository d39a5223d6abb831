"""Wasserstein CP factorisation of sparse nonnegative tensors (SWIFT), and the CP baselines that it is compared with.

The public names are those of `__init__.pyi`. They load on first use, so that options can be checked without numba.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
