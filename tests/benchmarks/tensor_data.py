"""The tensors of the tensor rows. A row saves one in its folder, so that no contender's memory holds the readers."""

import numpy as np

BBC = {"rank": 40, "lam": 0.1, "rho": 5}
TAXI = {"rank": 10}


def saved(name, folder):
    """`bbc` is 400 articles x 100 words x 100 words; `nyc-taxi` is 30 x 30 x 1,464, and 74% full."""
    from pipelines.data.datasets import find_data
    from pipelines.reproduce.swift_bbc import bbc_folds
    from pipelines.tasks.tensor.settings import TensorSettings
    from pipelines.tasks.tensor.sources import read_corpus

    if name == "bbc":
        tensor = bbc_folds(tuning_draws=0)[1][0].tensor
    else:
        tensor = read_corpus(find_data(name), TensorSettings()).content.whole
    np.savez(folder / f"{name}.npz", indices=tensor.indices, values=tensor.values, shape=tensor.shape)
    return folder / f"{name}.npz"


def load(file):
    import swift

    with np.load(file) as arrays:
        return swift.SparseTensor(**arrays)


def fit_of(tensor, **options):
    from swift import Options
    from swift.fitting import Fit
    from swift.tensors import unfold_all

    return Fit(unfold_all(tensor), Options(**options))


def dense_of(tensor):
    dense = np.zeros(tensor.shape)
    dense[tuple(tensor.indices.T)] = tensor.values
    return dense
