"""The version that runs record."""

import os
from importlib.metadata import PackageNotFoundError, version


def own_version() -> str:
    try:
        return version("geoswift")
    except PackageNotFoundError:
        # A submitted job has the code but not its metadata.
        return os.environ.get("GEOSWIFT_VERSION", "unknown")
