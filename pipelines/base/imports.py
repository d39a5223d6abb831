"""Where our other processes import from. The working directory is the user's, and may hold any names."""

import os
import sys
from pathlib import Path

ROOT = str(Path(__file__).resolve().parents[2])
"""The folder that holds our packages."""


def is_users_folder(entry: str) -> bool:
    """Whether an entry of the import path is the working directory, unless our packages lie there."""
    return os.path.realpath(entry) == os.getcwd() != ROOT


def python_path() -> str:
    """This process's import path for a child, with the working directory last if it is on it at all."""
    return os.pathsep.join(map(os.path.abspath, sorted(sys.path, key=is_users_folder)))
