"""Finds the combination of modes along which the residuals vary more than their nulls do."""

from typing import Optional, Tuple

import numpy as np

# A group is a lead if its variance is so many standard errors over its null's. The groups hold some 10,000 independent
# directions, and noise takes one of them so far in a few data sets in a hundred. A lead must then still be confirmed.
_LEAD_DEVIATIONS = 4.8
# So many of the best groups are grown, if they reach this share of a lead's excess, until one has this many times it.
_LEADS_TRIED, _NEAR_LEAD, _BEYOND_DOUBT = 6, 0.75, 4.0
# The null is not exact: errors of pose, of the CTF and of the consensus add up to about this share of its variance.
_NULL_ERROR = 0.1
# A group must also add this share to the variation's signal. Smaller gains come from how the signal varies with the
# view, and would scatter false density over the particle.
_LEAST_GAIN = 0.02
# Beyond so many groups, a variation's map gains little.
_MOST_GROUPS = 40
# The standard error of a variance depends on the kurtosis, which so many images give well enough.
_FOR_KURTOSIS = 2000


class Scan:
    """The variance of the scores (2, n, modes) over that of their nulls, in each of the groups (groups, 3, modes)."""

    def __init__(self, scores: np.ndarray, groups: np.ndarray, n_independent: int) -> None:
        scores -= scores.mean(axis=1, keepdims=True)
        self._real, self._null = (part.T @ part / len(part) for part in scores)
        self._groups, self._n = groups, n_independent
        self.null_within = _within(groups, self._null)
        ratios, directions = _largest_ratio(_within(groups, self._real), self.null_within)
        squares = np.square(scores[1, :_FOR_KURTOSIS] @ np.einsum("gi,gim->mg", directions, groups))
        errors = np.sqrt(2 / n_independent) * squares.std(axis=0) / (squares.mean(axis=0) + 1e-30)
        self.least_excess = np.hypot(np.expm1(_LEAD_DEVIATIONS * errors), _NULL_ERROR)  # of each group
        self._margins = (ratios - 1) / self.least_excess

    def strongest(self) -> Optional[np.ndarray]:
        """The weights of the modes in the strongest variation, or None if noise explains every group.

        A large motion shows only faintly in any one group, and may not grow from the best, so several are tried.
        """
        best, found = 1.0, None
        for lead in np.argsort(-self._margins)[:_LEADS_TRIED]:
            if self._margins[lead] < _NEAR_LEAD or best > _BEYOND_DOUBT:
                break
            weights = self._grow(lead)
            margin = (weights @ self._real @ weights - 1) / self.least_excess[lead]
            if margin > best:
                best, found = margin, weights
        return found

    def _grow(self, lead: int) -> np.ndarray:
        """The weights of the modes in the variation that a group leads to.

        Groups are added one by one for as long as they covary significantly with the variation so far. The variation
        therefore stays as local as the data allow, and takes in next to no noise.
        """
        penalty = 8 + 2 * np.log(len(self._groups))  # a chi-square of three modes that noise seldom reaches
        basis = self._new_directions(self._groups[lead], np.empty((0, len(self._null)), np.float32))
        rows, remaining = self._groups.reshape(-1, len(self._null)), self.null_within + 100 * _ridge(self.null_within)
        known = np.empty((len(rows), 0), np.float32)
        for _ in range(_MOST_GROUPS):
            ratios, directions = np.linalg.eigh(basis @ self._real @ basis.T)
            weights = directions[:, -1] @ basis
            overlap = rows @ (self._null @ basis[known.shape[1] :].T)
            known, fresh = np.concatenate([known, overlap], axis=1), overlap.reshape(len(remaining), 3, -1)
            remaining = remaining - fresh @ fresh.transpose(0, 2, 1)
            excess = self._real @ weights - self._null @ weights
            unexplained = (rows @ excess - known @ (basis @ excess)).reshape(-1, 3, 1)
            gains = (unexplained * np.linalg.solve(remaining, unexplained)).sum(axis=(1, 2))
            if gains.max() < max(penalty * (ratios[-1] + 1) / self._n, _LEAST_GAIN * (ratios[-1] - 1) ** 2):
                break
            basis = np.concatenate([basis, self._new_directions(self._groups[gains.argmax()], basis)])
        return weights

    def _new_directions(self, group: np.ndarray, basis: np.ndarray) -> np.ndarray:
        """What the group adds to the basis. Under the null, the scores along all of these are of unit variance."""
        size = np.trace(group @ self._null @ group.T)
        group = group - group @ self._null @ basis.T @ basis
        variances, directions = np.linalg.eigh(group @ self._null @ group.T)
        kept = variances > 1e-3 * size
        return (directions[:, kept] / np.sqrt(variances[kept])).T @ group


def _within(groups: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    return (groups.reshape(-1, len(covariance)) @ covariance).reshape(groups.shape) @ groups.transpose(0, 2, 1)


def _ridge(covariances: np.ndarray) -> np.ndarray:
    return (1e-4 * np.trace(covariances, axis1=1, axis2=2)[:, None, None] + 1e-30) * np.eye(3, dtype=np.float32)


def _largest_ratio(real: np.ndarray, null: np.ndarray) -> Tuple[np.ndarray, np.ndarray]:
    whiten = np.linalg.inv(np.linalg.cholesky(null + _ridge(null)))
    ratios, directions = np.linalg.eigh(whiten @ real @ whiten.transpose(0, 2, 1))
    return ratios[:, -1], np.einsum("gij,gi->gj", whiten, directions[..., -1])
