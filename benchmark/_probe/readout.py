"""Held-out R² of a linear read-out."""

from collections.abc import Iterator

import numpy as np

FOLDS = 5
_PENALTIES = np.array([1e-8, 1e-5, 1e-3, 1e-1, 10, 1e6])  # of ridge regression, on standardised latents


def _folds(episode: np.ndarray) -> Iterator[np.ndarray]:
    """Masks of whole episodes, since neighbouring steps are nearly equal."""
    fold = np.unique(episode, return_inverse=True)[1] % FOLDS
    return (fold == index for index in np.unique(fold))


def _errors(x: np.ndarray, y: np.ndarray, held_out: np.ndarray) -> np.ndarray:
    """The summed squared error on the held-out rows, by penalty and coordinate."""
    x = x - x[~held_out].mean(0)
    x = x / np.maximum(x[~held_out].std(0), 1e-12)
    y = y - y[~held_out].mean(0)
    seen = x[~held_out]
    variances, directions = np.linalg.eigh(seen.T @ seen / len(seen))
    covariances = directions.T @ seen.T @ y[~held_out] / len(seen)
    weights = covariances / (variances[:, None] + _PENALTIES[:, None, None])  # (penalty, latent, coordinate)
    return np.square(x[held_out] @ directions @ weights - y[held_out]).sum(1)


def r_squared(latents: np.ndarray, targets: np.ndarray, episode: np.ndarray) -> np.ndarray:
    """For each column of `targets`; NaN for one that never moves. A fold's penalty is chosen without that fold.

    It is the median over the folds, since one odd episode, such as a fall, can ruin the fold that holds it out.
    """
    targets = targets.astype(float)
    moves = targets.std(0) > 1e-6 * np.abs(targets).mean(0)
    scores = []
    for held_out in _folds(episode):
        inner = sum(_errors(latents[~held_out], targets[~held_out], each) for each in _folds(episode[~held_out]))
        error = _errors(latents, targets, held_out)[np.argmin(inner, axis=0), np.arange(len(moves))]
        guess = np.square(targets[held_out] - targets[~held_out].mean(0)).sum(0)  # the error of the training mean
        scores.append(1 - error / np.maximum(guess, 1e-30))
    return np.where(moves, np.median(scores, axis=0), np.nan)
