import sys

from pipelines.base.imports import is_users_folder

# `python -m` puts the working directory first, where the command `geoswift` does not have it.
if is_users_folder(sys.path[0]):
    del sys.path[0]

from pipelines.cli import main

main()
