"""How a factor's values become columns, as plain data."""

from dataclasses import dataclass

import patsy

from memarkov.aliases import Array, Label
from memarkov.data.design.factors import Factor


@dataclass(frozen=True, eq=False)
class Coding:
    """To patsy it is a contrast, in place of whatever object the user gave to `C()`.

    Attributes
    ----------
    width : int
        The number of columns in the values of a numeric factor, and 0 for one with levels.
    drops_first : bool
        Whether the first of those is left out of the design.
    contrasts : list of arrays (levels, columns)
        The matrices that the design uses, the narrowest first. There are none unless the user chose a contrast.
    """

    width: int
    drops_first: bool
    contrasts: list[Array]

    @classmethod
    def of(cls, info: patsy.DesignInfo, factor: Factor, drops_first: bool) -> "Coding":
        """A factor's coding in a design that has learned."""
        lookup = patsy.LookupFactor(factor.name)
        width = info.factor_infos[lookup].num_columns or 0
        if drops_first:
            width += 1
        by_width = {}
        for subterms in info.term_codings.values():
            for subterm in subterms:
                if factor.contrast is not None and lookup in subterm.contrast_matrices:
                    matrix = subterm.contrast_matrices[lookup].matrix
                    by_width[matrix.shape[1]] = matrix
        return cls(width, drops_first, [by_width[size] for size in sorted(by_width)])

    def code_without_intercept(self, levels: list[Label]) -> patsy.ContrastMatrix:
        """The contrast in a term whose margin is in the formula."""
        return _named(self.contrasts[0])

    def code_with_intercept(self, levels: list[Label]) -> patsy.ContrastMatrix:
        """The contrast in any other term."""
        return _named(self.contrasts[-1])


def _named(matrix: Array) -> patsy.ContrastMatrix:
    return patsy.ContrastMatrix(matrix, [f"[{column}]" for column in range(matrix.shape[1])])
