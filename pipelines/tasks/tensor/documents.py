"""Documents as article x word x word: a cell counts the article's sentences that hold both words."""

from __future__ import annotations

import re
import unicodedata
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath

import numpy as np
import pyarrow as pa
import scipy.sparse

from pipelines.base.errors import UserError
from pipelines.base.storage import Location
from pipelines.data.reading import Column, list_files, open_table
from pipelines.tasks.tensor.classes import CLASS, GROUP
from pipelines.tasks.tensor.corpus import Baskets, Corpus
from pipelines.tasks.tensor.settings import TensorData

TEXT = Column("text", "text", aliases=("body", "content", "abstract"))
MOST_BYTES = 2 << 30
_NAME = Column("sample", aliases=("id", "document", "doc", "article", "name"), required=False)
_SENTENCE_END = re.compile(r"(?<=[.!?])[\"'\u201d\u2019)]*\s+|\n\s*\n")
_WORD = r"(?u)\b[^\W\d_]{3,}\b"


def is_document(path: str) -> bool:
    parts = PurePosixPath(path).parts
    hidden = any(part.startswith((".", "__MACOSX")) for part in parts)
    return path.lower().endswith((".txt", ".md")) and not hidden and not parts[-1].lower().startswith("readme")


def _relative(file: Location, root: Location) -> str:
    return file.path[len(root.path.rstrip("/")) + 1 :] or PurePosixPath(file.path).name


def document_files(location: Location) -> list[Location]:
    return [file for file in list_files(location) if is_document(_relative(file, location))]


def _contents(location: Location) -> Iterator[tuple[str, bytes]]:
    if not location.path.lower().endswith(".zip"):
        files = document_files(location)
        _require_small(location, sum(info.size for info in location.filesystem.get_file_info([f.path for f in files])))
        for file in files:
            with file.filesystem.open_input_stream(file.path) as stream:
                yield _relative(file, location), stream.read()
        return
    names = zipped_documents(location)
    with _zipped(location) as archive:
        _require_small(location, sum(archive.getinfo(name).file_size for name in names))
        tops = {name.partition("/")[0] + "/" for name in names}
        root = tops.pop() if len(tops) == 1 else ""
        for name in names:
            yield name.removeprefix(root), archive.read(name)


def zipped_documents(location: Location) -> list[str]:
    with _zipped(location) as archive:
        return sorted(filter(is_document, archive.namelist()))


@contextmanager
def _zipped(location: Location) -> Iterator[zipfile.ZipFile]:
    try:
        with location.filesystem.open_input_file(location.path) as stream, zipfile.ZipFile(stream) as archive:
            yield archive
    except (zipfile.BadZipFile, RuntimeError) as error:
        raise UserError(f"{location.path} cannot be unpacked ({error}); give a whole zip file or a folder.") from None


def _require_small(location: Location, size: int) -> None:
    if size > MOST_BYTES:
        raise UserError(f"{location.path} holds {size:,} bytes of text, over the limit of {MOST_BYTES:,}; take a part.")


def read_folder(location: Location, settings: TensorData, *, keep_repeats: bool) -> Corpus:
    """Text files in a folder or a zip archive. The first folder below the top is each file's class."""
    names, texts = [], []
    for name, content in _contents(location):
        names.append(name)
        texts.append(content.decode(settings.encoding, errors="replace"))
    if not names:
        raise UserError(f"{location.path} holds no .txt files; give a folder or a zip archive of them.")
    table = pa.table({"sample": names, "text": texts})
    if any("/" in name for name in names):
        table = table.append_column("label", [[name.partition("/")[0] if "/" in name else None for name in names]])
    garbled = [name for name, text in zip(names, texts, strict=True) if "\N{REPLACEMENT CHARACTER}" in text]
    warnings = [
        f"{len(garbled)} of the documents, first {name}, are not {settings.encoding} text, and lose the characters "
        "that cannot be read; set encoding if those matter."
        for name in garbled[:1]
    ]
    return _corpus(table, f"{PurePosixPath(location.path).name}: {len(names):,} text files", warnings, keep_repeats)


def read_table(location: Location, settings: TensorData, *, keep_repeats: bool) -> Corpus:
    """One document in each row. Without a column of ids, documents are named by their row, from 0."""
    source = open_table(location, [column.chosen(settings) for column in (TEXT, _NAME, CLASS, GROUP)], settings)
    _require_small(location, source.size)
    table = source.read()
    if "sample" not in table.column_names:
        table = table.append_column("sample", pa.array(np.arange(len(table))).cast(pa.string()))
    seen: set[str] = set()
    for name in table["sample"].to_pylist():
        if name in seen:
            raise UserError(f"{location.path}: two documents have the id {name!r}; set sample_column to unique ids.")
        seen.add(name)
    return _corpus(table, source.note, source.warnings, keep_repeats)


def _corpus(table: pa.Table, note: str, warnings: list[str], keep_repeats: bool) -> Corpus:
    from sklearn.feature_extraction.text import CountVectorizer

    firsts: dict[str, int] = {}
    for row, text in enumerate(table["text"].to_pylist()):
        firsts.setdefault(" ".join(text.split()), row)
    if len(firsts) < len(table) and not keep_repeats:
        warnings = [*warnings, f"{len(table) - len(firsts):,} repeated documents were dropped: they would leak."]
        table = table.take(list(firsts.values()))
    sentences = [_SENTENCE_END.split(unicodedata.normalize("NFC", text)) for text in table["text"].to_pylist()]
    counter = CountVectorizer(stop_words="english", token_pattern=_WORD)
    try:
        counts = scipy.sparse.csr_array(counter.fit_transform(line for lines in sentences for line in lines))
    except ValueError:
        raise UserError(
            "The documents hold no words of three letters or more but stop words; check the text."
        ) from None
    words = pa.array(counter.get_feature_names_out().tolist(), pa.string())
    owners = np.repeat(np.arange(len(table)), [len(lines) for lines in sentences])
    column = {name: table[name].combine_chunks() for name in table.column_names}
    return Corpus(
        "documents",
        ("document", "word", "other_word"),
        (column["sample"], words, words),
        Baskets(owners, len(table), (counts, counts), by_tfidf=True),
        column.get("label"),
        column.get("group"),
        [note, f"{len(owners):,} sentences and {len(words):,} distinct words"],
        warnings,
    )
