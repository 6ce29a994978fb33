"""What regression results offer, whether by maximum likelihood or from a posterior."""

from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from memarkov.aliases import Array, Scenario
from memarkov.data.design.rows import distinct_rows
from memarkov.data.frames import plain
from memarkov.models.regression.effects import MarginalEffects
from memarkov.models.regression.equations import FIRST_STATE
from memarkov.numerics.arrays import bounds_of
from memarkov.results.derive import Derived

if TYPE_CHECKING:
    from memarkov.models.regression.model import RegressionTPM
    from memarkov.results.fitted import Fitted

    _Base = Fitted
else:
    _Base = object

MAX_GROUPS = 1_000


class RegressionReports(_Base):
    """Tables by covariate group, ratios and marginal effects."""

    model: "RegressionTPM"
    derive: Callable[..., Derived]
    conf_int: Callable[..., pd.DataFrame]
    bse: Any

    def groups(self) -> pd.DataFrame:
        """The distinct combinations of covariates in the transitions that were fitted."""
        return self.model._predictor.remember("groups", self._find_groups).copy()

    def _find_groups(self) -> pd.DataFrame:
        variables, transitions = self.model._predictor.covariates, self.model._likelihood.transitions
        if not variables or len({variable.name for variable in variables}) < len(variables):
            raise ValueError("Groups need a formula with covariates, each at one time only. Use at= instead.")
        example = distinct_rows([pd.factorize(transitions.columns[v])[0] for v in variables], len(transitions.origin))[
            0
        ]
        if len(example) > MAX_GROUPS:
            raise ValueError(
                f"The covariates form {len(example):,} groups, and the limit is {MAX_GROUPS:,}. "
                "Use at= for those that you need."
            )
        frame = pd.DataFrame({v.name: transitions.columns[v].iloc[example] for v in variables})
        return frame.sort_values(list(frame.columns), ignore_index=True)

    def _by_group(self, function: Callable[[dict[Hashable, Any]], Any]) -> Any:
        groups = self.groups()
        rows = [tuple(map(plain, row)) for row in groups.astype(object).to_numpy()]
        return pd.concat(
            {row: function(dict(zip(groups.columns, row, strict=True))) for row in rows}, names=list(groups.columns)
        )

    def transition_matrices(self, **options: Any) -> pd.DataFrame:
        """The transition matrix of each covariate group, stacked. Pass it to `derive` for errors."""
        return self._by_group(lambda at: self.transition_matrix(at, **options))

    def stationary_distributions(self) -> pd.DataFrame:
        """The stationary distribution of each covariate group, one to a row."""
        return self._by_group(lambda at: self.stationary_distribution(at).to_frame().T).droplevel(-1)

    def transition_ratio(
        self, origin: Any, destination: Any, *, at: Scenario, versus: Scenario, **options: Any
    ) -> Derived:
        """The ratio of one transition probability under two scenarios. The options are `derive`'s."""
        row, column = self._history(origin), self.model.structure.code(destination, "destination")
        at, versus = self._checked(at), self._checked(versus)
        return self.derive(
            lambda r: r._matrix(r._x, 1, at)[row, column] / r._matrix(r._x, 1, versus)[row, column], **options
        )

    def effect_curve(
        self,
        covariate: Hashable,
        *,
        origin: Any = None,
        values: Sequence[Any] | None = None,
        at: Scenario = None,
        **options: Any,
    ) -> Derived:
        """The probability of each move from one origin at values of a covariate, with intervals.

        `values` defaults to its levels, or a grid from its 1st to its 99th percentile. The options are `derive`'s.
        """
        model, at = self.model, self._checked({**(at or {}), covariate: None}) or {}
        if all(variable.name != covariate for variable in model._predictor.covariates):
            raise ValueError(f"{covariate!r} acts on the first state only, so it has no effect on a move.")
        history = (
            next(a for a in model._equations if a != FIRST_STATE) if origin is None else self._history(origin) or 0
        )
        state, transitions = history % len(model.panel.states), model._likelihood.transitions
        if state not in model._equations:
            raise ValueError(f"The moves from {origin!r} have no coefficients.")
        if values is None:
            column = next(c for v, c in transitions.columns.items() if v.name == covariate)[transitions.origin == state]
            numeric = column.dtype.kind in "if" and model.design.levels_of(covariate) is None and column.nunique() > 20
            values = list(
                np.linspace(column.quantile(0.01), column.quantile(0.99), 20)
                if numeric
                else map(plain, column.drop_duplicates().sort_values())
            )
        points = [model._predictor.at_risk(state, {**at, covariate: value}) for value in values]
        design = np.hstack([designs[history % len(designs)] for designs, _ in points])
        shares, bounds = (
            np.concatenate([own for _, own in points]),
            bounds_of(np.array([len(own) for _, own in points])),
        )
        moves = np.sort(model._equations[state][1].destinations)
        index, columns = (
            pd.Index(values, name=covariate),
            model.panel.state_index(f"from {self._origins()[history]}")[moves],
        )

        def curve(r: Any) -> pd.DataFrame:
            return pd.DataFrame(
                np.add.reduceat(model._predictor.row(r._x, state, design)[moves] * shares, bounds[:-1], axis=1).T,
                index,
                columns,
            )

        return self.derive(curve, **options)

    def _ratios(self, name: str, links: tuple[str, ...], other: str, alpha: float) -> pd.DataFrame:
        # The summary's facts outlast remove_data, and the model does not.
        link = dict(self._details["facts"])["Link"]
        if link not in links:
            raise ValueError(f"With link={link!r} the exponentiated coefficients are {other}().")
        table = pd.concat([self.params.where(self.bse.notna()), self.conf_int(alpha)], axis=1)
        slopes = [n for n in table.index if n.startswith(("b[", "pooled[", "shift[")) and not n.endswith("Intercept]")]
        values = table.loc[slopes].to_numpy()
        with np.errstate(over="ignore"):
            ratios = np.exp(-values[:, [0, 2, 1]] if link == "neglog" else values)
        return pd.DataFrame(ratios, slopes, [name, "lower", "upper"])

    def odds_ratios(self, alpha: float = 0.05) -> pd.DataFrame:
        """The factor by which a unit rise multiplies the odds against the reference, or of a later state."""
        return self._ratios("odds_ratio", ("logit", "ordinal"), "risk_ratios", alpha)

    def risk_ratios(self, alpha: float = 0.05) -> pd.DataFrame:
        """The factor by which a unit rise multiplies a transition probability, for the two log links."""
        return self._ratios("risk_ratio", ("log", "neglog"), "odds_ratios", alpha)

    def marginal_effects(self, at: Scenario = None, *, by_origin: bool = True, **options: Any) -> Derived:
        """Average marginal effects on each transition probability, with errors.

        A numeric covariate's effect is a derivative, through every term that uses it. A categorical one's is
        the change from its first level. So is that of a term that steps, such as `I(educ > 12)`, which counts
        as a column of its own. The average is over the transitions observed from each origin, or over all of
        them if not `by_origin`. The options are `derive`'s.
        """
        effects = MarginalEffects(self.model, self._x, self._checked(at) or {}, by_origin)
        return self.derive(lambda r: effects(r._x), **options)

    def _terms(self) -> dict[str, Array]:
        model = self.model
        blocks = [block for block in model.blocks if block.equations[0].origin != FIRST_STATE]
        entries, columns = (
            np.concatenate([np.zeros(0, dtype=np.int64), *(getattr(b, name) for b in blocks)])
            for name in ("entries", "columns")
        )
        positions = np.searchsorted(self._layout.free, entries)
        return {
            term: positions[(columns >= where.start) & (columns < where.stop)]
            for term, where in model.design.term_columns.items()
        }

    def _extra_facts(self) -> list[tuple[str, str]]:
        model, transitions = self.model, self.model._likelihood.transitions
        copies = transitions.weigh(model.panel.frequencies)
        facts = [("Link", model.link)]
        if model.link != "ordinal":
            facts.append(
                ("Reference", "staying" if model.options["reference"] is None else str(model.options["reference"]))
            )
        used = len(transitions.origin) if copies is None else copies.sum()
        return facts + [("Transitions used", f"{used:,.0f}")] * (not model.panel.counts_transitions)

    def _model_notes(self) -> list[str]:
        model, reference = self.model, self.model.options["reference"]
        meaning = {
            "logit": "b[origin,destination,term] acts on the log-odds of the destination against the reference.",
            "log": "The probability of each destination but the reference is exp(z b).",
            "neglog": "The probability of each destination but the reference is exp(-z b).",
            "ordinal": "P(destination <= k) = logistic(threshold - shift - z b), with the states in the order "
            f"{', '.join(model.structure.names)}.",
        }
        pooled = f"; pooled: {model.options['pooled']}" if model.options["pooled"] else ""
        notes = [f"Formula: {model.formula}{pooled}. {meaning[model.link]}"]
        for origin, (_, equation) in model._equations.items() if model.link != "ordinal" else ():
            wanted = origin if reference is None else model.structure.code(reference, "reference=")
            if origin != FIRST_STATE and equation.destinations[-1] != wanted:
                names = model.structure.names
                notes.append(
                    f"From {names[origin]} the usual reference is forbidden, so it is "
                    f"{names[equation.destinations[-1]]}."
                )
        return notes
