"""The standard errors, intervals and covariances of a maximum likelihood fit."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, special
from statsmodels.base.model import GenericLikelihoodModelResults

from memarkov.aliases import Array
from memarkov.arguments import check_alpha
from memarkov.numerics.arrays import dense, divide
from memarkov.numerics.covariance import Covariance
from memarkov.numerics.newton import Optimum
from memarkov.numerics.noise import Noise
from memarkov.numerics.reference import half_width, two_sided
from memarkov.numerics.robust import robust_covariance
from memarkov.report.text import listing
from memarkov.results import boundary
from memarkov.results.fitted import Fitted
from memarkov.results.wald import WaldTests
from memarkov.variance.draws import Draws, ErrorModel, method_note


class Uncertainty(Fitted, WaldTests, GenericLikelihoodModelResults):
    """Everything that follows from the covariance, which is computed when it is first needed."""

    _optimum: Optimum | None
    _errors: ErrorModel

    @property
    def cov_type(self) -> str:
        """ "nonrobust", "robust" or "cluster"."""
        return self._errors.kind

    @cached_property
    def _model_based(self) -> Covariance:
        if self._optimum is None:
            return Covariance.unknown(len(self._x))
        return self.model._covariance(self._x)

    def _meat(self, clusters: Array | None = None) -> Array:
        """The plain sandwich's, along the root of the model's own covariance."""
        scores = self.model._likelihood.scores(self._x)
        return Draws(self.model.panel, clusters).meat(scores, self._model_based.root)

    @cached_property
    def _covariance(self) -> Covariance:
        own, errors = self._model_based, self._errors
        if errors.kind == "nonrobust" or not own.root.shape[1]:
            return own
        if not errors.corrected:
            return own.sandwich(self._meat(errors.clusters))
        draws = Draws(self.model.panel, errors.clusters)
        covariance = robust_covariance(own, self.model._evidence(self._x, own.root, draws))
        assert covariance.noise is not None
        draws.require_spread(covariance.noise.trust)
        return covariance

    @cached_property
    def _degrees(self) -> Array:
        return self._covariance.degrees_of_freedom(self._covariance.root)

    @property
    def use_t(self) -> bool:
        """Whether tests and intervals use Student's t, as they do with robust errors."""
        return self._covariance.noise is not None

    @property
    def df_inference(self) -> pd.Series:
        """The degrees of freedom of each standard error, infinite for the model's own errors."""
        return self._series(self._degrees).where(self.bse.notna())

    @cached_property
    def _zero_costs(self) -> Array:
        return np.full((2, len(self._x)), np.nan) if self._optimum is None else boundary.zero_costs(self.model, self._x)

    @property
    def bse(self) -> pd.Series:
        """Standard errors."""
        return self._series(self._covariance.errors)

    @property
    def tvalues(self) -> pd.Series:
        """Estimates over their standard errors."""
        return self.params / self.bse

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided p-values against zero. NaN for a probability or a dispersion, whose zero is a boundary."""
        pvalues = two_sided(divide(self._x, self._covariance.errors, np.nan), self._degrees)
        return self._series(np.where(self._layout.space.bounded, np.nan, pvalues))

    def _intervals(self, alpha: float) -> Array:
        x, errors = self._x, self._covariance.errors
        half = np.array([[-1], [1]]) * half_width(self._degrees, check_alpha(alpha)) * errors
        probability = self._layout.space.bounded
        p = np.where(probability, np.clip(x, 1e-300, 1 - 1e-16), 0.5)
        ends = np.where(probability, special.expit(special.logit(p) + half / (p * (1 - p))), x + half)
        if (probability & (x == 0)).any():
            room = boundary.room_above_zero(self._zero_costs, alpha)
            most = pd.Series(room).groupby(self._layout.group).transform("max").to_numpy()
            ends = np.where(probability & (x == 0), [0 * room, room], ends)
            ends = np.where(probability & (x == 1), [1 - most, 1 + 0 * most], ends)
        return ends.T

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Confidence intervals: on the logit scale for probabilities, and from the likelihood for 0 or 1."""
        return pd.DataFrame(self._intervals(alpha)[self._layout.free], self._layout.param_names)

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Estimate, error and interval of every parameter, and of the dependent entries that `params` leaves out."""
        values = np.column_stack([self._x, self._covariance.errors, self._intervals(alpha)])
        return pd.DataFrame(values, self._layout.names, ["estimate", "std_error", "lower", "upper"])

    def _root(self) -> Any:
        return self._covariance.root[self._layout.free]

    def _noise(self) -> Noise | None:
        return self._covariance.noise

    def _unusable(self) -> Array:
        return self._covariance.unidentified[self._layout.free]

    def _labelled(self, root: Any) -> pd.DataFrame:
        return pd.DataFrame(dense(root @ root.T), self._layout.param_names, self._layout.param_names)

    def cov_params(
        self, r_matrix: Any = None, column: Any = None, scale: Any = None, cov_p: Any = None, other: Any = None
    ) -> Any:
        """The covariance of `params`, zero for those on a boundary. The arguments are statsmodels'."""
        full = self._labelled(self._root() * np.sqrt(scale or 1))
        if r_matrix is None and column is None and cov_p is None:
            return full
        return super().cov_params(r_matrix, column, None, full.to_numpy() if cov_p is None else cov_p, other)

    @property
    def normalized_cov_params(self) -> pd.DataFrame:
        """The inverse of the information, whatever `cov_type` is."""
        return self._labelled(self._model_based.root[self._layout.free])

    @property
    def covjhj(self) -> pd.DataFrame:
        """The plain sandwich covariance, by unit."""
        return self._labelled(self._model_based.sandwich(self._meat()).root[self._layout.free])

    @property
    def covjac(self) -> pd.DataFrame:
        """The covariance from the outer product of the units' scores."""
        inverse = np.linalg.pinv(self._meat(), hermitian=True)
        return self._labelled(self._model_based.sandwich(inverse).root[self._layout.free])

    @property
    def bsejhj(self) -> pd.Series:
        """Standard errors from `covjhj`."""
        return np.sqrt(np.diag(self.covjhj)) + 0 * self.bse

    @property
    def bsejac(self) -> pd.Series:
        """Standard errors from `covjac`."""
        return np.sqrt(np.diag(self.covjac)) + 0 * self.bse

    def _error_notes(self) -> list[str]:
        """Which parameters have no error, and how the others' were found."""
        covariance, names, x = self._covariance, np.array(self._layout.names, dtype=object), self._x
        if self._optimum is None:
            return []
        notes = []
        if (pinned := covariance.pinned & ~(self._layout.space.bounded & (x == 1))).any():
            entries = listing(
                (f"{name} = {value:.4g}" for name, value in zip(names[pinned], x[pinned], strict=True)), 12
            )
            notes.append(
                f"On a boundary, so with no standard error: {entries}. The other errors are conditional on this."
            )
        if covariance.unidentified.any():
            notes.append(f"Not determined by the data: {listing(names[covariance.unidentified], 12)}.")
        if (has_error := ~np.isnan(covariance.errors)).any():
            notes.append(method_note(self._errors, self._degrees[has_error]))
        if covariance.noise is not None and sparse.issparse(covariance.noise.to_model):
            notes.append("With this many parameters, the errors take different origins as uncorrelated.")
        return notes
