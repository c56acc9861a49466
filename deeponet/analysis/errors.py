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
    """[samples], the relative L2 error over all other axes. Gaps are left out. NaN where no truth is left but 0."""
    norms = _sample_norms(truth, truth)
    return _sample_norms(predicted - truth, truth) / np.where(norms > 0, norms, np.nan)


def _sample_norms(values: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """[samples], without the gaps of `truth`. Only one sample at a time is held in float64."""
    known = (sample[~np.isnan(true)] for sample, true in zip(values, truth, strict=True))
    return np.array([np.linalg.norm(sample.astype(np.float64)) for sample in known])


def mean_error(predicted: np.ndarray, truth: np.ndarray) -> float | None:
    """The mean relative L2 error of the samples that are not all zeros, or None if all are."""
    errors = relative_errors(predicted, truth)[_sample_norms(truth, truth) > 0]
    return float(errors.mean()) if len(errors) else None


def summary(predicted: np.ndarray, truth: np.ndarray, fields: Sequence[str]) -> dict[str, Any]:
    errors = relative_errors(predicted, truth)
    errors = errors[~np.isnan(errors)]
    overall_error = np.linalg.norm(_sample_norms(predicted - truth, truth))
    overall_norm = np.linalg.norm(_sample_norms(truth, truth))
    return {
        "samples": len(truth),
        "zero_samples": len(truth) - len(errors),
        "relative_l2": float(errors.mean()),
        "median_relative_l2": float(np.median(errors)),
        "worst_relative_l2": float(errors.max()),
        "overall_relative_l2": float(overall_error / overall_norm),
        "fields": {name: mean_error(predicted[..., index], truth[..., index]) for index, name in enumerate(fields)},
    }


def percent(share: float | None) -> str:
    return "n/a" if share is None else f"{100 * share:.3g}"
