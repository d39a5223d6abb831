"""A factorisation as the arrays of a saved model, and back."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from pipelines.base.errors import UserError
from swift import Cost, Factorisation, Options

FORMAT = 1


def factorisation_arrays(model: Factorisation) -> dict[str, np.ndarray]:
    """The samples' own cost is left out: projection moves no mass between samples."""
    arrays = {
        "format": np.array([FORMAT]),
        "typical": np.array([model.typical]),
        "converged": np.array([model.converged]),
    }
    for mode, (factor, cost) in enumerate(zip(model.factors, model.costs, strict=True)):
        arrays[f"factor{mode}"] = factor
        if model.calibrated is not None:
            arrays[f"calibrated{mode}"] = model.calibrated[mode]
        if mode and cost is not None:
            arrays[f"cost{mode}"] = cost.values
            if cost.neighbours is not None:
                arrays[f"neighbours{mode}"] = cost.neighbours
    return arrays


def saved_factorisation(arrays: Mapping[str, np.ndarray], order: int, options: Options) -> Factorisation:
    if arrays["format"][0] > FORMAT:
        raise UserError("This model was saved by a later version of geoswift; upgrade to read it.")
    return Factorisation(
        factors=tuple(arrays[f"factor{mode}"] for mode in range(order)),
        options=options,
        costs=tuple(
            Cost(arrays[f"cost{mode}"], arrays.get(f"neighbours{mode}")) if f"cost{mode}" in arrays else None
            for mode in range(order)
        ),
        typical=float(arrays["typical"][0]),
        converged=bool(arrays["converged"][0]),
        calibrated=tuple(arrays[f"calibrated{mode}"] for mode in range(order)) if "calibrated0" in arrays else None,
    )
