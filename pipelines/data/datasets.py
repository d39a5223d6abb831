"""Finding DATA: a path, a URI, or the name of a public set."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from geoselect.tables.folders import cache_folder
from pipelines.base import progress, storage
from pipelines.base.errors import UserError
from pipelines.base.storage import Location
from pipelines.data.reading.archives import unpack


@dataclass(frozen=True)
class PublicSet:
    """Where a public set's makers publish it."""

    files: Mapping[str, str | None]
    """Each URL with its SHA-256, where one is known."""
    unpack: str | None = None
    """For an archive: the folder inside it that holds the data."""


_CONVE = "https://github.com/TimDettmers/ConvE/raw/master/"
_CODEX = "https://raw.githubusercontent.com/tsafavi/codex/master/data/triples/codex-s/"
_COUNTRIES = "https://raw.githubusercontent.com/ZhenfengLei/KGDatasets/master/Countries/Countries_S1/"
_MOVIELENS = "https://files.grouplens.org/datasets/movielens/"
_GOWALLA = "https://raw.githubusercontent.com/gusye1234/LightGCN-PyTorch/master/data/gowalla/"
_EICU = "https://physionet.org/files/eicu-crd-demo/2.0.1/"

PUBLIC_SETS = {
    "wn18rr": PublicSet(
        {_CONVE + "WN18RR.tar.gz": "1eb9152f804c140d163462c0d49f65e5a0b30ab5fbb375c5e3353c11a6249060"}, unpack="."
    ),
    "fb15k-237": PublicSet(
        {_CONVE + "FB15k-237.tar.gz": "311df7930f842a02979eaa7a802484a6afe62303c07f915f1e6edbc30cbe05e8"}, unpack="."
    ),
    "umls": PublicSet({_CONVE + "umls.tar.gz": None}, unpack="."),
    "codex-s": PublicSet(
        {
            _CODEX + "train.txt": "64f93b7f314f3936a6f65739721429db3f6a7c8f5a1e1104ec3bb544f7434f59",
            _CODEX + "valid.txt": "3831c0e57daef03c3a18cdd1a72e370b496f696c5218883d35c7d2ab8a6a772c",
            _CODEX + "test.txt": "27127fcb34688c4778e88a39ef3c9b540807da846021e9d9685660ac1838aca1",
        }
    ),
    "countries-s1": PublicSet({f"{_COUNTRIES}{split}.txt": None for split in ("train", "valid", "test")}),
    "ml-100k": PublicSet(
        {_MOVIELENS + "ml-100k.zip": "50d2a982c66986937beb9ffb3aa76efe955bf3d5c6b761f4e3a7cd717c6a3229"},
        unpack="ml-100k",
    ),
    "ml-1m": PublicSet(
        {_MOVIELENS + "ml-1m.zip": "a6898adb50b9ca05aa231689da44c217cb524e7ebd39d264c56e2832f2c54e20"}, unpack="ml-1m"
    ),
    "gowalla": PublicSet({f"{_GOWALLA}{split}.txt": None for split in ("train", "test")}),
    "bbc": PublicSet({"http://mlg.ucd.ie/files/datasets/bbc-fulltext.zip": None}),
    "eicu-demo": PublicSet(
        {
            _EICU + "patient.csv.gz": "15e1eb52169828e3cfff3b67132a087298de4d0365bbb31bb294f6043bffd474",
            _EICU + "diagnosis.csv.gz": "c99770c25fdeaee1eb34e490f982bd17459bc8902f951a2ae23adef65e7b1b52",
            _EICU + "medication.csv.gz": "480a251570a27932110452f66f248061f712c306663c274f78f90875648cb720",
        }
    ),
}


def find_data(data: storage.PathOrUri) -> Location:
    """A path or URI as it stands; else a name in `$GEOSWIFT_DATA`; else a public set, downloaded once."""
    text = os.fspath(data)
    if found := find_local(text):
        return found
    if text.lower() in PUBLIC_SETS:
        return storage.locate(_download(text.lower()))
    raise UserError(f"Found no data at {text}; give a file, a folder, a URI or one of {', '.join(PUBLIC_SETS)}.")


def find_local(text: str) -> Location | None:
    """As `find_data`, but with no download."""
    places = [storage.locate(text)]
    if (root := os.environ.get("GEOSWIFT_DATA")) and "://" not in text and not os.path.isabs(text):
        places += [storage.child(storage.locate(root), os.path.normpath(name)) for name in (text, text.lower())]
    return next(filter(storage.exists, places), None)


def _download(name: str) -> Path:
    import pooch

    source, folder = PUBLIC_SETS[name], cache_folder() / "data" / name
    if folder.exists():
        return folder
    pooch.get_logger().setLevel("WARNING")
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            files, unpacked = Path(scratch, "files"), Path(scratch, "unpacked")
            for url, sha256 in source.files.items():
                progress.say(f"Downloading {url}")
                path = pooch.retrieve(url, sha256, fname=url.rpartition("/")[2], path=files)
                if source.unpack is not None:
                    unpack(storage.locate(path), unpacked)
            (files if source.unpack is None else unpacked / source.unpack).rename(folder)
    except (OSError, ValueError) as error:
        if not folder.exists():  # Another process may have finished first.
            raise UserError(
                f"Could not download {name}; put its files in $GEOSWIFT_DATA/{name}, or give their path ({error})."
            ) from error
    return folder
