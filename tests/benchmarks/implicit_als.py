"""implicit's ALS as a model that our evaluator takes."""

import numpy as np
import scipy.sparse
import torch
from implicit.cpu.als import AlternatingLeastSquares
from threadpoolctl import threadpool_limits

from geoselect import RankModel


class Als(RankModel):
    def __init__(self, data, seed, **given):
        super().__init__()
        self.users, self.items = data.users, data.items
        shape = data.users, data.items
        self.matrix = scipy.sparse.csr_matrix((np.ones(len(data.train), np.float32), data.train.T), shape)
        with threadpool_limits(1, "blas"):
            self.als = AlternatingLeastSquares(**given, random_state=seed, num_threads=torch.get_num_threads())
            self.als.fit(self.matrix, show_progress=False)

    def scores(self, users):
        return torch.from_numpy(self.als.user_factors[users] @ self.als.item_factors.T)
