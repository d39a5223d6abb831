"""A factorisation's further answers: missing cells beside TensorLy, the suggested rank, and odd samples."""

import time

import numpy as np

from tests.benchmarks.harness import Contender, row
from tests.swift.planted import odd_samples, rank_counts

RANK, HIDDEN = 10, 0.3


def taxi():
    """The counts, and which cells are known."""
    from pipelines.data.datasets import find_data
    from pipelines.tasks.tensor.settings import TensorSettings
    from pipelines.tasks.tensor.sources import read_corpus

    whole = read_corpus(find_data("nyc-taxi"), TensorSettings()).content.whole
    counts = np.zeros(whole.shape)
    counts[tuple(whole.indices.T)] = whole.values
    return counts, np.random.default_rng(0).random(whole.shape) >= HIDDEN


def filled_by(fill, *given):
    counts, known = taxi()
    fill(counts[:, :, :24] * known[:, :, :24], known[:, :, :24], *given)
    while True:
        began = time.process_time()
        errors = fill(counts * known, known, *given) - counts[~known]
        yield {
            "seconds": time.process_time() - began,
            "rmse": np.sqrt(np.mean(errors**2)),
            "mae": np.abs(errors).mean(),
        }


def ours(counts, known, model):
    import swift

    options = swift.Options(model=model, rank=RANK, steps=50, **swift.UNTUNED)
    return swift.factorise(swift.as_tensor(counts, observed=known), options).predict(np.argwhere(~known))


def tensorly_s(counts, known):
    """100 multiplicative updates. From its default start, by singular vectors, the hidden cells diverge."""
    from tensorly.decomposition import non_negative_parafac

    return non_negative_parafac(counts, RANK, init="random", mask=known.astype(float), random_state=0).to_tensor()[
        ~known
    ]


@row
def tensor_missing(bench):
    """30% of `nyc-taxi` hidden at random, and filled in at rank 10. `cp-hals` is the model for that job."""
    contenders = {model: Contender(filled_by, ours, model) for model in ("cp-hals", "cp-apr", "swift")}
    found = bench.compare({"TensorLy": Contender(filled_by, tensorly_s), **contenders})
    for name, own in found.items():
        for error in ("rmse", "mae"):
            most = float(found["TensorLy"][error][0]) if name == "cp-hals" else None
            bench.record(f"{name}: {error}", own[error], at_most=most)
        share = own["seconds"] / found["TensorLy"]["seconds"]
        bench.record(f"{name}: time / TensorLy's", share, at_most=0.2 if name == "cp-hals" else None)


@row
def tensor_advice(bench):
    """Ten planted tensors of ranks 2 to 6, and ten with odd samples."""
    from sklearn.metrics import roc_auc_score

    import swift

    right = [
        swift.compare_ranks(rank_counts(seed, 2 + seed % 5), range(1, 9)).suggested == 2 + seed % 5
        for seed in range(10)
    ]
    bench.record("the planted rank is suggested", sum(right), "of 10", at_least=9)
    areas = []
    for counts, odd in map(odd_samples, range(10)):
        model = swift.factorise(counts, swift.Options(rank=4, **swift.UNTUNED))
        areas.append(roc_auc_score(odd, swift.unusual(model, counts).scores))
    bench.record("AUC of the odd samples", areas, at_least=0.95)
