"""The CPU kernel that compares each row of scores with its answer's."""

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
