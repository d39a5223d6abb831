"""What every link model offers."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from geoselect.errors import InputError
from geoselect.kernels.records import Contest
from geoselect.likeness import Likeness
from geoselect.link.settings import LinkSettings
from geoselect.ranking import Listed
from geoselect.spaces import UNSEEN_BIAS, Stored
from geoselect.tables import mapped
from geoselect.tables.whole import Lookup, read

Among = slice | Tensor


class LinkScorer(Stored, ABC):
    """Scores the answers to queries. Relation `r + relations` is the reciprocal of `r`: its tails are `r`'s heads."""

    entities: int
    relations: int
    settings: LinkSettings

    @abstractmethod
    def scores(self, entities: ArrayLike, relations: ArrayLike) -> Tensor:
        """The score [B, entities] of every entity as the tail of each query (entity, relation or reciprocal)."""

    @abstractmethod
    def columns(self) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        """The weights as a user reads them: a row for each entity, and a row for each relation and reciprocal."""

    @abstractmethod
    def pair_scores(self, entities: ArrayLike, relations: ArrayLike, answers: ArrayLike) -> Tensor:
        """The scores [B, J] of each query's own `answers` [B, J], as in `scores` but for rounding."""

    def export_note(self) -> str:
        """Markdown that says how the `columns` make a score."""
        return f"{self.settings.spec.description} Take the scores of model={self.settings.model} from `predict`.\n"

    def likeness(self) -> Likeness | None:
        """How near it holds two entities, if it has such a measure."""
        return None

    def shortlists(self, entities: ArrayLike, relations: ArrayLike) -> Listed | None:
        """Each query's best new answers, from a model that finds them without scoring all entities."""
        return None

    def pieces(self) -> Iterable[slice]:
        """The runs of entities to score at a time."""
        return [slice(0, self.entities)]

    def scores_among(self, entities: ArrayLike, relations: ArrayLike, piece: slice) -> Tensor:
        """The columns of `scores` for one of `pieces`."""
        return self.scores(entities, relations)


class Embedded(LinkScorer):
    """A single model, made as `Class(entities, relations, settings)` and loaded by its `from_arrays`.

    It is learned by gradients, through `_cross_entropy`; or, if its spec `is_baseline`, fitted by `solve`.
    """

    embeddings: Tensor
    biases: Tensor
    loopless: Tensor
    """[relations]: those under which an entity is ranked last as its own answer."""

    def _shape(self, entities: int, relations: int, settings: LinkSettings) -> None:
        self.entities, self.relations, self.settings = entities, relations, settings
        # Not part of a checkpoint, and not in the arrays of a model that bars nothing.
        self.register_buffer("loopless", torch.zeros(relations, dtype=torch.bool), persistent=False)

    def arrays(self) -> dict[str, np.ndarray]:
        return super().arrays() | ({"loopless": self.loopless.cpu().numpy()} if self.loopless.any() else {})

    def load_arrays(self, arrays: Mapping[str, np.ndarray]) -> Self:
        if "loopless" in arrays:
            self.loopless = torch.tensor(arrays["loopless"])
        # A model is made without entities to be loaded, since drawing their rows takes time and memory.
        for name in ("embeddings", "biases") if self.entities == 0 else ():
            self.entities, own = len(arrays[name]), getattr(self, name)
            own.data = own.new_empty(1).expand(self.entities, own.shape[1])
        return super().load_arrays(arrays)

    def pieces(self) -> Iterable[slice]:
        if not hasattr(self, "embeddings") or self.embeddings.nbytes <= mapped.LARGE_BYTES:
            return super().pieces()
        return mapped.pieces(self.entities, self.embeddings[0].nbytes, mapped.MOST_SCORED)

    def _asked(self, entities: ArrayLike, relations: ArrayLike) -> tuple[Tensor, Tensor]:
        heads = self._codes("entities", entities, self.entities)
        asked = self._codes("relations", relations, 2 * self.relations)
        if heads.ndim != 1 or heads.shape != asked.shape:
            raise InputError("entities and relations must be vectors of one length")
        return heads, asked

    def _barred(self, relations: Tensor) -> Tensor:
        return self.loopless[relations % self.relations]

    def scores(self, entities: ArrayLike, relations: ArrayLike) -> Tensor:
        return self.scores_among(entities, relations, slice(0, self.entities))

    @torch.no_grad()
    def scores_among(self, entities: ArrayLike, relations: ArrayLike, piece: slice) -> Tensor:
        heads, asked = self._asked(entities, relations)
        found, places = self._scores(heads, asked, piece), (heads - piece.start).clamp(0, piece.stop - piece.start - 1)
        barred = self._barred(asked) & (places + piece.start == heads)
        return found.scatter_add_(1, places[:, None], (UNSEEN_BIAS * barred[:, None]).to(found.dtype))

    @torch.no_grad()
    def answer_scores(self, entities: ArrayLike, relations: ArrayLike, answers: ArrayLike) -> Tensor:
        """Each query's score [B] of one answer, by the same formula as in `scores`."""
        (heads, asked), tails = self._asked(entities, relations), self._codes("answers", answers, self.entities)
        return self._scores(heads, asked, tails).diagonal() + UNSEEN_BIAS * (self._barred(asked) & (heads == tails))

    @torch.no_grad()
    def pair_scores(self, entities: ArrayLike, relations: ArrayLike, answers: ArrayLike) -> Tensor:
        (heads, asked), tails = self._asked(entities, relations), self._codes("answers", answers, self.entities)
        if tails.ndim != 2 or len(tails) != len(heads):
            raise InputError("answers must have one row for each query")
        barred = self._barred(asked)[:, None] & (tails == heads[:, None])
        return self._pair_scores(heads, asked, tails) + UNSEEN_BIAS * barred

    def index_points(self, entities: np.ndarray) -> Tensor | None:
        """Their inner products with `index_queries` order the entities nearly as the scores do. It may have none."""
        return None

    def index_queries(self, entities: np.ndarray, relations: np.ndarray) -> Tensor | None:
        return None

    @abstractmethod
    def _scores(self, heads: Tensor, relations: Tensor, among: Among) -> Tensor: ...

    @abstractmethod
    def _pair_scores(self, heads: Tensor, relations: Tensor, tails: Tensor) -> Tensor: ...

    def solve(self, triples: Tensor) -> float:
        """Fit the training triples [n, 3], among which are their reciprocals, and return the loss for each."""
        raise NotImplementedError

    def _cross_entropy(
        self,
        triples: Tensor,
        candidates: Tensor,
        offset: Tensor,
        lookup: Lookup = read,
        noise: torch.Generator | None = None,
    ) -> Tensor:
        """The loss of triples [B, 3] against shared candidates [M], to whose scores `offset` [M] is added."""
        raise NotImplementedError

    def _contest(self, triples: Tensor, candidates: Tensor) -> Contest:
        """`candidates` are sorted, and hold the triples' answers."""
        heads, answers = (torch.searchsorted(candidates, triples[:, end].contiguous()) for end in (0, 2))
        barred = self._barred(triples[:, 1]) & (candidates[heads.clamp_max(len(candidates) - 1)] == triples[:, 0])
        is_quick = triples.is_cpu and torch.cpu.get_capabilities().get("avx512_bf16", False)
        rounded = is_quick if self.settings.products == "auto" else self.settings.products == "bfloat16"
        return Contest(answers, heads.where(barred, -1), rounded)
