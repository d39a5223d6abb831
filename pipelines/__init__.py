"""geoswift from Python: every command is a call. The public names are those of `__init__.pyi`."""

import sys

import lazy_loader

from pipelines.base.imports import ROOT

# An editable install is asked only after the whole path, so any plain folder named swift there would win.
if ROOT not in sys.path:
    sys.path.append(ROOT)

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
