"""Embeddings in a pool of Euclidean, hyperbolic and spherical spaces, where a sparse gate picks K of N for each input.

Arrays in, models out; nothing here needs Ray. The public names are those of `__init__.pyi` and `geometry.py`.
They load on first use, so that settings can be checked without importing torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
