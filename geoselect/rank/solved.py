"""What the models that are solved without gradients share."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np
import scipy.sparse
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from geoselect.likeness import Likeness
from geoselect.rank.interactions import Interactions
from geoselect.rank.model import RankModel
from geoselect.rank.settings import RankSettings


class Solved(RankModel):
    """A model of the users x items matrix X, which it keeps."""

    starts: Tensor
    seen: Tensor
    """User u's training items are seen[starts[u] : starts[u + 1]]."""
    strengths: Tensor
    """X's values in that order. Empty if all are 1."""
    counts: Tensor
    """X's column sums."""
    prior: Tensor
    """The scores of a user without training items."""

    def __init__(self, users: int, items: int, settings: RankSettings) -> None:
        super().__init__()
        self.users, self.items, self.settings = users, items, settings
        self.register_buffer("starts", torch.zeros(users + 1, dtype=torch.int64))
        self.register_buffer("seen", torch.zeros(0, dtype=torch.int32))
        self.register_buffer("strengths", torch.zeros(0))
        self.register_buffer("counts", torch.zeros(items))
        self.register_buffer("prior", torch.zeros(0))

    @staticmethod
    def _sizes(arrays: Mapping[str, np.ndarray]) -> tuple[int, int]:
        return len(arrays["starts"]) - 1, len(arrays["counts"])

    def load_arrays(self, arrays: Mapping[str, np.ndarray]) -> Self:
        return super().load_arrays({**self.arrays(), **arrays})

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        """The data decides some sizes, and version 0.1 stored neither `strengths` nor `prior`."""
        for name in ("seen", "strengths", "prior"):
            own = self.get_buffer(name)
            setattr(self, name, state.setdefault(prefix + name, own).to(own.device, copy=True))
        super()._load_from_state_dict(state, prefix, *rest)
        self._forget()

    def _apply(self, *args: Any, **options: Any) -> Self:
        self._forget()
        return super()._apply(*args, **options)

    @property
    def parameter_count(self) -> int:
        """What was solved for, and not X. Popularity has only its counts."""
        own = (each for name, each in self.named_buffers() if name not in ("strengths", "counts", "prior"))
        return sum(each.numel() for each in own if each.is_floating_point()) or self.items

    def _forget(self) -> None:
        """Drop what was worked out from the buffers."""
        for name in [name for name in vars(self) if isinstance(getattr(type(self), name, None), cached_property)]:
            delattr(self, name)

    def remember(self, data: Interactions) -> None:
        x = data.matrix()
        self.starts[:], self.counts[:] = torch.from_numpy(x.indptr), torch.from_numpy(x.sum(0))
        self.seen, self.prior = self.seen.new_tensor(x.indices), self.counts.clone()
        if data.weights is not None:
            self.strengths = self.strengths.new_tensor(x.data)
        self._forget()

    @cached_property
    def matrix(self) -> scipy.sparse.csr_array:
        values = self.strengths.cpu().numpy() if len(self.strengths) else np.ones(len(self.seen), np.float32)
        parts = values, self.seen.cpu().numpy(), self.starts.cpu().numpy()
        return scipy.sparse.csr_array(parts, shape=(self.users, self.items))

    @abstractmethod
    def solve(self) -> float:
        """Fit X for an epoch, and return the loss for each of its pairs: 0 if the model minimises none."""

    @abstractmethod
    def _scores(self, users: Tensor) -> Tensor: ...

    def scores(self, users: ArrayLike) -> Tensor:
        asked = self._codes("users", users, self.users)
        scores = self._scores(asked)
        if len(self.prior):
            scores[self.starts[asked] == self.starts[asked + 1]] = self.prior
        return scores

    def for_histories(self) -> Callable[[scipy.sparse.csr_array], Self]:
        """From histories [B, items] to a model with those as its users."""
        # What a model works out from its training matrix must be there before that is swapped.
        self.scores([0])
        return self._with_users

    def _with_users(self, x: scipy.sparse.csr_array, **tables: Tensor) -> Self:
        return self.with_attributes(
            users=x.shape[0], starts=torch.tensor(x.indptr, dtype=torch.int64), matrix=x, **tables
        )

    def likeness(self) -> Likeness | None:
        """The scores of a user who has that one item."""
        with_users = self.for_histories()

        def weights(codes: np.ndarray) -> Tensor:
            parts = np.ones(len(codes), np.float32), codes, np.arange(len(codes) + 1)
            scores = with_users(scipy.sparse.csr_array(parts, (len(codes), self.items))).scores(np.arange(len(codes)))
            return scores.masked_fill_(scores == 0, -torch.inf)

        return weights

    def _pair_columns(self) -> dict[str, np.ndarray]:
        users, items = self.matrix.tocoo().coords
        return {"user": users, "item": items, "strength": self.matrix.data}
