"""The CPU kernels that compare each row of scores with its answers'."""

import numpy as np
from numpy import ndarray

from geoselect.kernels.cpu.compiled import serial


@serial
def leads(scores: ndarray, own: ndarray) -> ndarray:
    """For each row, how many scores are above its `own`, less how many are below."""
    out = np.empty(len(scores), np.int64)
    for b in range(len(scores)):
        lead, score = np.int32(0), own[b]
        for j in range(scores.shape[1]):
            lead = np.int32(lead + np.int32(scores[b, j] > score) - np.int32(scores[b, j] < score))
        out[b] = lead
    return out


@serial
def item_places(scores: ndarray, rows: ndarray, items: ndarray) -> ndarray:
    """Each item's place in its row's list. Equal scores come in order of code, as they do in a prediction."""
    places = np.full(len(rows), np.inf)
    for i in range(len(rows)):
        own, before, after = scores[rows[i], items[i]], scores[rows[i], : items[i]], scores[rows[i], items[i] :]
        if own > -np.inf:
            ahead = 0
            for j in range(len(before)):
                ahead += before[j] >= own
            for j in range(len(after)):
                ahead += after[j] > own
            places[i] = ahead + 1
    return places
