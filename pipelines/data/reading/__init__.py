"""The one table reader: files as people have them in, Arrow blocks of checked columns out."""

from pipelines.data.reading.archives import is_archive, is_unpacked, unpacked
from pipelines.data.reading.folders import find_splits, list_files, side_file
from pipelines.data.reading.ids import read_ids, read_ids_by_key
from pipelines.data.reading.names import read_names
from pipelines.data.reading.settings import Beside, Column, FurtherSettings, ReadSettings, column_setting
from pipelines.data.reading.spelling import refuse_misspelt
from pipelines.data.reading.table import Source, column_names, open_table

__all__ = [
    "Beside",
    "Column",
    "FurtherSettings",
    "ReadSettings",
    "Source",
    "column_names",
    "column_setting",
    "find_splits",
    "is_archive",
    "is_unpacked",
    "list_files",
    "open_table",
    "read_ids",
    "read_ids_by_key",
    "read_names",
    "refuse_misspelt",
    "side_file",
    "unpacked",
]
