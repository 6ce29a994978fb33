"""What `backtest` returns."""

from collections.abc import Hashable
from dataclasses import dataclass

import pandas as pd

from memarkov.aliases import Label
from memarkov.inference.hypothesis import HypothesisTest
from memarkov.report.summary import Summarised, Summary, Table
from memarkov.report.text import count, label_text, listing, number

# A summary lists this many moves, and this many of the rows that are furthest out.
_LISTED_MOVES = 40
_LISTED_MISSES = 8


@dataclass(frozen=True, repr=False)
class Backtest(Summarised):
    """Actual against expected moves.

    Attributes
    ----------
    table : DataFrame
        A row for each group, origin and destination, with the groups' columns first. `lower` and `upper` bound the
        range in which `actual` should lie if the model is right, `ratio` is `actual / expected`, and `pvalue` is
        two-sided. Dividing by `at_risk` gives rates.
    totals : DataFrame
        The same over all the groups.
    test : HypothesisTest or None
        That of all the rows of `table` together. None if there is no valid one, and the notes then say why.
    left_out : dict
        The number of moves or observations that are not compared, by reason.
    by : list
        The names of the groups' columns.
    is_by_time : bool
    states : list
    alpha : float
    model : str
    n_moves : float
        The number of moves that are compared, with frequency weights.
    notes : tuple of str
    """

    table: pd.DataFrame
    totals: pd.DataFrame
    test: HypothesisTest | None
    left_out: dict[str, int]
    by: list[Hashable]
    is_by_time: bool
    states: list[Label]
    alpha: float
    model: str
    n_moves: float
    notes: tuple[str, ...]

    def summary(self) -> Summary:
        """The totals, the overall test, and the rows that lie furthest outside their ranges."""
        table = self.table
        # Staying is what is left of an origin's moves, so it would count each miss twice.
        moves = table[table["origin"] != table["destination"]]
        misses = moves[(moves["actual"] < moves["lower"]) | (moves["actual"] > moves["upper"])]
        facts = [
            ("Model", self.model),
            ("Moves", count(self.n_moves)),
            ("By", listing(self.by)),
            (f"Changes outside {100 * (1 - self.alpha):g}% range", f"{len(misses):,} of {len(moves):,}"),
        ]
        if self.test is not None:
            facts.append((f"Chi-squared ({self.test.df:,})", f"{self.test.statistic:.2f}"))
            facts.append(("p-value", f"{self.test.pvalue:.4g}" if self.test.pvalue else "< 1e-300"))
        title = "All groups together"
        if len(self.totals) > _LISTED_MOVES:
            title += f" (the first {_LISTED_MOVES} rows of totals)"
        tables = [_as_table(self.totals.head(_LISTED_MOVES), [], title)]
        if len(misses):
            tables.append(_as_table(misses.nsmallest(_LISTED_MISSES, "pvalue"), self.by, "Furthest outside"))
        return Summary("Backtest", facts, tables, self.notes)


def _as_table(frame: pd.DataFrame, by: list[Hashable], title: str) -> Table:
    rows = [["", "at risk", "actual", "expected", "lower", "upper", "ratio"]]
    for row in frame.to_dict("records"):
        stub = f"{label_text(row['origin'])} -> {label_text(row['destination'])}"
        if by:
            stub = f"{listing(label_text(row[name]) for name in by)}: {stub}"
        counts = [count(row["at_risk"]), count(row["actual"])]
        expected = [f"{row[name]:,.1f}" for name in ("expected", "lower", "upper")]
        rows.append([stub, *counts, *expected, number(row["ratio"], 3)])
    return Table(rows, title=title)
