"""Whether a model's numbers make a population: its covariance matrices must be definite."""

import numpy as np

from simstudy.core.errors import InputError
from simstudy.kernels.linalg import log_determinants
from simstudy.sem.ram import Ram


def check_definite(ram: Ram, groups: tuple[str, ...]) -> None:
    """S must be a covariance matrix, and the observed variables' must have full rank."""
    p, s = len(ram.layout.observed), ram.residuals

    def check(matrices: np.ndarray, what: str, first: int = 0, least: float = -1e-10) -> None:
        values, vectors = _standardized_eigh(matrices)
        for g in np.flatnonzero(~(values[:, 0] > least)):
            involved = first + np.flatnonzero(np.abs(vectors[g, :, 0]) > 0.05)
            names = ", ".join(ram.layout.names[i] for i in involved)
            where = f" in group '{groups[g]}'" if len(groups) > 1 else ""
            raise InputError(
                f"the population's {what} is not positive definite{where}; look at {names}"
            )

    least = _standardized_eigh(s)[0] if _has_covariances(ram) else np.sign(s)
    if not (least > -1e-10).all():
        check(s[:, p:, p:], "(residual) covariance matrix of the latent variables", first=p)
        check(s[:, :p, :p], "residual covariance matrix of the observed variables")
        check(s, "joint residual covariance matrix of the latent and observed variables")
    covariances = ram.implied.covariances[:, :p, :p]
    check(covariances, "implied covariance matrix of the observed variables", least=1e-10)


def _standardized_eigh(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    scale = np.sqrt(np.abs(matrices.diagonal(axis1=1, axis2=2))) + 1e-150
    return np.linalg.eigh(matrices / scale[:, None] / scale[:, :, None])


def is_definite(populations: Ram) -> np.ndarray:
    """(reps,): whether S is a covariance matrix, and the observed variables' has full rank."""
    p, s = len(populations.layout.observed), populations.residuals
    if _has_covariances(populations):
        ridge = np.eye(s.shape[-1]) * (1e-9 * abs(s) + 1e-100)
        residuals = log_determinants(s + ridge)
    else:
        residuals = np.where(s.diagonal(0, 2, 3) >= 0, 0, np.nan).sum(axis=2)
    implied = populations.implied
    observed = log_determinants(implied.covariances[..., :p, :p]) + implied.means.sum(axis=2)
    return np.isfinite(residuals + observed).all(axis=1)


def _has_covariances(ram: Ram) -> bool:
    return any(not is_path and row != column for is_path, row, column in ram.positions.tolist())
