"""Texts into vectors: by a sentence encoder, or else by TF-IDF and an SVD."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Sequence
from functools import lru_cache
from importlib.util import find_spec
from typing import Any

import numpy as np

from geoselect.tables.folders import cache_folder
from pipelines.base import progress, storage
from pipelines.base.cache import Lease
from pipelines.base.errors import Damaged, UserError
from pipelines.data.executor import map_on_ray

AUTO, TFIDF = "auto", "tfidf"
DEFAULT = "sentence-transformers/all-MiniLM-L6-v2@1110a243fdf4706b3f48f1d95db1a4f5529b4d41"
ENCODER_HELP = (
    "A sentence encoder on Hugging Face, as NAME or NAME@REVISION; its folder; or `tfidf`. `auto` is all-MiniLM-L6-v2 "
    "where geoswift[text] is installed and can fetch it, and else `tfidf`."
)
_FILES = ["*.json", "*.txt", "*.model", "model.safetensors"]
"""Neither code nor a pickle is fetched."""
_MOST_TOKENS, _CHUNK, _LSA_WIDTH = 128, 2048, 192


def is_installed() -> bool:
    return find_spec("sentence_transformers") is not None


def is_neural(encoder: str) -> bool:
    """Before the network is tried."""
    return is_installed() if encoder == AUTO else encoder != TFIDF


def chosen(encoder: str) -> tuple[str, str]:
    """The encoder that serves, with its revision or its whole path; and the words for it."""
    if encoder.lower() == TFIDF:
        return TFIDF, "TF-IDF and an SVD"
    try:
        name = DEFAULT if encoder == AUTO else os.path.abspath(encoder) if os.path.isdir(encoder) else encoder
        folder = _folder(name)
    except UserError as error:
        if encoder != AUTO:
            raise
        return TFIDF, f"TF-IDF and an SVD, which know less than a sentence encoder. {error}".rstrip(".")
    name = name if name == folder else f"{name.partition('@')[0]}@{os.path.basename(folder)}"
    return name, name


def _folder(encoder: str) -> str:
    if not is_installed():
        raise UserError("A sentence encoder needs the extra geoswift[text]; install it, or set encoder=tfidf.")
    if os.path.isdir(encoder):
        return encoder
    from huggingface_hub import model_info, snapshot_download
    from huggingface_hub.utils import disable_progress_bars

    disable_progress_bars()
    name, _, revision = encoder.partition("@")
    for is_local in (True, False):
        try:
            if not is_local:
                # Without a network this fails at once, where a download tries again for half a minute.
                model_info(name, revision=revision or None, timeout=10)
            folder = snapshot_download(
                name, revision=revision or None, allow_patterns=_FILES, local_files_only=is_local
            )
        except Exception as error:  # The hub's errors and its HTTP client's have no common root.
            cause = type(error).__name__
            continue
        if os.path.exists(os.path.join(folder, "model.safetensors")):
            return str(folder)
        cause = "it has no model.safetensors"
    raise UserError(f"Cannot fetch the encoder {name} ({cause}); set encoder to its folder, or to tfidf.")


@lru_cache(1)
def _model(encoder: str, device: str) -> Any:
    import torch
    from sentence_transformers import SentenceTransformer
    from transformers.utils.logging import disable_progress_bar

    disable_progress_bar()
    try:
        model = SentenceTransformer(
            _folder(encoder), device=device, local_files_only=True, model_kwargs={"use_safetensors": True}
        )
    except (OSError, ValueError) as error:
        raise UserError(f"{encoder} is no sentence encoder that runs without code of its own: {error}") from error
    model.max_seq_length = min(model.max_seq_length or _MOST_TOKENS, _MOST_TOKENS)
    has_bfloat16 = device == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16")
    return model.to(torch.bfloat16) if has_bfloat16 else model


def _encoded(encoder: str, texts: Sequence[str], device: str = "cpu") -> np.ndarray:
    vectors = _model(encoder, device).encode(
        list(texts), batch_size=64, convert_to_tensor=True, show_progress_bar=False
    )
    return (vectors.float() / vectors.float().norm(dim=1, keepdim=True)).cpu().numpy().astype(np.float16)


def _on_ray(encoder: str, texts: Sequence[str]) -> np.ndarray:
    """A task for each run of texts, on a GPU where the cluster has any."""
    import ray
    import torch

    gpus = int(ray.cluster_resources().get("GPU", 0) > 0)

    def work(some: Sequence[str]) -> np.ndarray:
        return _encoded(encoder, some, "cuda" if gpus and torch.cuda.is_available() else "cpu")

    chunks = [texts[start : start + _CHUNK] for start in range(0, len(texts), _CHUNK)]
    return np.concatenate(map_on_ray(work, chunks, num_gpus=gpus))


def encode(texts: Sequence[str], encoder: str, *, on_ray: bool = False) -> np.ndarray:
    """Float16 vectors, and 0 for an empty text. They are kept in the cache, by the distinct texts and the encoder."""
    # Texts of one length need no padding.
    distinct = sorted(set(texts) - {""}, key=lambda text: (len(text), text))
    if not distinct:
        return np.empty((len(texts), 0), np.float16)
    stamp = [entry.stat().st_mtime for entry in os.scandir(encoder)] if os.path.isabs(encoder) else []
    digest = hashlib.sha256(json.dumps([encoder, sorted(stamp), distinct]).encode()).hexdigest()[:24]
    lease = Lease(cache_folder() / "encoded" / f"text-{digest}")
    file = storage.locate(lease.entry / "vectors.parquet")
    try:
        vectors = storage.read_table(file)[0].to_numpy().reshape(len(distinct), -1)
    except (FileNotFoundError, Damaged):
        import pyarrow as pa

        progress.say(f"Encoding {progress.counted(len(distinct), 'text')}")
        vectors = _lsa(distinct) if encoder == TFIDF else (_on_ray if on_ray else _encoded)(encoder, distinct)
        storage.write_table(file, pa.table({"value": vectors.ravel()}))
        lease.evict_others()
    places = {text: place for place, text in enumerate(distinct)}
    return np.pad(vectors, ((0, 1), (0, 0)))[[places.get(text, -1) for text in texts]]


def encode_beside(texts: Sequence[str], encoder: str, earlier: Sequence[str], vectors: np.ndarray) -> np.ndarray:
    """Vectors that go with those of the `earlier` texts. An SVD's axes follow from those texts and their vectors."""
    found, written = (
        np.zeros((len(texts), vectors.shape[1]), np.float16),
        np.flatnonzero([bool(each) for each in texts]),
    )
    if not found.size or not len(written):
        return found
    if encoder != TFIDF:
        found[written] = _encoded(encoder, [texts[at] for at in written.tolist()])
        return found
    distinct = {text: place for place, text in enumerate(earlier) if text}
    rows, weights = vectors[list(distinct.values())].astype(np.float32), _tfidf()
    axes = weights.fit_transform(list(distinct)).T @ rows / np.square(rows).sum(0).clip(1e-3)
    return (weights.transform(texts) @ axes).astype(np.float16)


def _terms(text: str) -> list[str]:
    """Stems, and their first four letters, so that names which begin alike are near."""
    from geoselect.content import stems

    words = stems(text)
    return [*words, *(f"{word[:4]}-" for word in words if len(word) > 3)] or [text]


def _tfidf() -> Any:
    from sklearn.feature_extraction.text import TfidfVectorizer

    return TfidfVectorizer(analyzer=_terms, sublinear_tf=True, dtype=np.float32)


def _lsa(texts: Sequence[str]) -> np.ndarray:
    from sklearn.utils.extmath import randomized_svd

    weights = _tfidf().fit_transform(texts)
    axes = randomized_svd(weights, min(_LSA_WIDTH, *weights.shape), n_iter=5, random_state=0)[2]
    return (weights @ axes.T).astype(np.float16)
