"""Where this machine keeps what can be made again."""

import os
from pathlib import Path


def cache_folder() -> Path:
    """Where downloads and prepared data are kept."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "geoswift"
    return Path(os.environ.get("GEOSWIFT_CACHE") or default).expanduser().absolute()


def scratch_folder() -> Path:
    """Where large files without a name lie. The system's temporary folder is often memory."""
    (folder := cache_folder()).mkdir(0o700, parents=True, exist_ok=True)
    return folder
