"""Predictions for arrays, and their errors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from deeponet.model.network import DeepONet


@torch.no_grad()
def predict(model: DeepONet, inputs: Sequence[np.ndarray], points: np.ndarray) -> np.ndarray:
    """The model's outputs, [samples, points, fields]."""
    return model(list(inputs), points).cpu().numpy()


def relative_errors(predicted: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """[samples], the relative L2 error over all other axes. NaN where the truth is all zeros."""
    norms = _sample_norms(truth)
    return _sample_norms(predicted - truth) / np.where(norms > 0, norms, np.nan)


def _sample_norms(values: np.ndarray) -> np.ndarray:
    """[samples]. Only one sample at a time is held in float64."""
    return np.array([np.linalg.norm(sample.astype(np.float64)) for sample in values])


def mean_error(predicted: np.ndarray, truth: np.ndarray) -> float | None:
    """The mean relative L2 error of the samples that are not all zeros, or None if all are."""
    errors = relative_errors(predicted, truth)[truth.reshape(len(truth), -1).any(axis=1)]
    return float(errors.mean()) if len(errors) else None


def summary(predicted: np.ndarray, truth: np.ndarray, fields: Sequence[str]) -> dict[str, Any]:
    errors = relative_errors(predicted, truth)
    errors = errors[~np.isnan(errors)]
    return {
        "samples": len(truth),
        "zero_samples": len(truth) - len(errors),
        "relative_l2": float(errors.mean()),
        "median_relative_l2": float(np.median(errors)),
        "worst_relative_l2": float(errors.max()),
        "fields": {name: mean_error(predicted[..., index], truth[..., index]) for index, name in enumerate(fields)},
    }


def percent(share: float | None) -> str:
    return "n/a" if share is None else f"{100 * share:.3g}"
