"""Summaries as text, HTML, LaTeX and CSV."""

import csv
import html
import io
import re
import textwrap
from collections.abc import Sequence
from typing import Any

import pandas as pd
from statsmodels.iolib.summary import Summary as StatsmodelsSummary
from statsmodels.iolib.table import SimpleTable

from memarkov.report.text import number

_WIDTH = 88
# A spreadsheet runs a cell that starts like this, unless it is a number.
_FORMULA_START = re.compile(r"\s*[=+\-@]|[\t\r]")
_NEGATIVE_NUMBER = re.compile(r"-(\d[\d,]*(\.\d+)?(e[-+]?\d+)?|inf) *")
_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {character: "{" + character + "}" for character in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "\n": " ",
    }
)


def _inert(cell: str) -> str:
    """A cell that no spreadsheet takes for a formula. A leading apostrophe marks it as text."""
    if _FORMULA_START.match(cell) and not _NEGATIVE_NUMBER.fullmatch(cell):
        return f"'{cell}"
    return cell


def _csv(rows: Sequence[Sequence[str]]) -> str:
    """Rows as CSV, padded to one width because many readers insist on it."""
    width = max(map(len, rows))
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    for row in rows:
        padding = [""] * (width - len(row))
        writer.writerow([*map(_inert, row), *padding])
    return buffer.getvalue()


class Table(SimpleTable):
    """A statsmodels table whose cells stay text in every format. The first column holds the stubs."""

    def __init__(self, rows: Sequence[Sequence[str]], *, title: str = "", headed: bool = True) -> None:
        super().__init__([list(row) for row in rows], title=title or None)
        self.cells, self.caption, self.headed = [list(row) for row in rows], title, headed

    @classmethod
    def from_frame(cls, frame: pd.DataFrame, title: str = "", digits: int = 4) -> "Table":
        stubs = [", ".join(map(str, label)) if isinstance(label, tuple) else str(label) for label in frame.index]
        body = frame.astype(object).to_numpy()
        rows = [[stub, *(number(value, digits) for value in values)] for stub, values in zip(stubs, body, strict=True)]
        return cls([["", *map(str, frame.columns)], *rows], title=title)

    def _is_stub(self, column: int) -> bool:
        return column == 0 or (not self.headed and column % 2 == 0)

    def as_text(self, width: int = 0, **_: Any) -> str:
        widths = [max(map(len, column)) for column in zip(*self.cells, strict=True)]
        spare = max(width - sum(widths) - 2 * (len(widths) - 1), 0) // max(len(widths) - 1, 1)
        lines = [
            "  ".join(
                (" " * spare * (i > 0) + cell.ljust(size)) if self._is_stub(i) else cell.rjust(size + spare)
                for i, (cell, size) in enumerate(zip(row, widths, strict=True))
            ).rstrip()
            for row in self.cells
        ]
        if self.headed:
            lines.insert(1, "-" * max(map(len, lines)))
        return "\n".join([self.caption, *lines] if self.caption else lines)

    def as_html(self, **_: Any) -> str:
        lines = ['<table class="simpletable">']
        if self.caption:
            lines.append(f'<caption style="caption-side: top">{html.escape(self.caption)}</caption>')
        for r, row in enumerate(self.cells):
            cells = []
            for c, cell in enumerate(row):
                tag = "th" if self._is_stub(c) or (self.headed and r == 0) else "td"
                side = "left" if self._is_stub(c) else "right"
                # A notebook's MathJax would read the text between two dollar signs in one element.
                text = html.escape(cell).replace("$", "<span>$</span>")
                cells.append(f'<{tag} style="text-align: {side}; padding: 0.1em 0.7em">{text}</{tag}>')
            lines.append(f"<tr>{''.join(cells)}</tr>")
        return "\n".join([*lines, "</table>"])

    def as_csv(self, **_: Any) -> str:
        """The cells, without the caption, so that the first row is the header."""
        return _csv(self.cells)

    def as_latex_tabular(self, center: bool = True, **_: Any) -> str:
        n = len(self.cells[0])
        rows = [" & ".join(cell.translate(_LATEX) for cell in row) + r" \\" for row in self.cells]
        if self.headed:
            rows.insert(1, r"\hline")
        caption = rf"\multicolumn{{{n}}}{{l}}{{\textbf{{{self.caption.translate(_LATEX)}}}}} \\"
        columns = "".join("l" if self._is_stub(c) else "r" for c in range(n))
        lines = [rf"\begin{{tabular}}{{{columns}}}", *[caption] * bool(self.caption), r"\hline", *rows]
        text = "\n".join([*lines, r"\hline", r"\end{tabular}"])
        return f"\\begin{{center}}\n{text}\n\\end{{center}}" if center else text


class Summary(StatsmodelsSummary):
    """Facts, tables and notes that print as text and render in a notebook.

    `as_text`, `as_html`, `as_latex` and `as_csv` give the other forms.
    """

    def __init__(
        self, title: str, facts: Sequence[Sequence[str]], tables: Sequence[Table] = (), notes: Sequence[str] = ()
    ) -> None:
        super().__init__()
        half = (len(facts) + 1) // 2
        pairs = [(f"{name}:", value) for name, value in facts] + [("", "")]
        rows = [[*pairs[i], *pairs[half + i]] for i in range(half)]
        self.title, self.notes = title, list(notes)
        self.tables = [Table(rows, headed=False), *tables]
        self.extra_txt = "\n".join(self.notes)

    def as_text(self) -> str:
        width = max(_WIDTH, len(self.tables[0].as_text().split("\n")[0]))
        rule = "=" * width
        lines = [self.title.center(width).rstrip(), rule]
        for table in self.tables:
            lines += [table.as_text(width if table in self.tables[:2] else 0), rule]
        for note in self.notes:
            lines.append(
                textwrap.fill(
                    note,
                    width,
                    initial_indent="* ",
                    subsequent_indent="  ",
                    break_on_hyphens=False,
                    break_long_words=False,
                )
            )
        return "\n".join(lines)

    def as_html(self) -> str:
        notes = "".join(f"<li>{html.escape(note)}</li>" for note in self.notes).replace("$", "<span>$</span>")
        parts = [f"<p><strong>{html.escape(self.title)}</strong></p>", *(t.as_html() for t in self.tables)]
        return "\n".join([*parts, f"<ul>{notes}</ul>"] if notes else parts)

    def as_latex(self) -> str:
        title = rf"\begin{{center}}\textbf{{{self.title.translate(_LATEX)}}}\end{{center}}"
        notes = (r"\noindent " + note.translate(_LATEX) for note in self.notes)
        return "\n\n".join([title, *(table.as_latex_tabular() for table in self.tables), *notes])

    def as_csv(self) -> str:
        """The title, each table under its caption, and a row for each note, with empty rows between the parts."""
        rows = [[self.title]]
        for table in self.tables:
            if table.caption:
                rows.append([table.caption])
            rows += table.cells
            rows.append([])
        rows += [[note] for note in self.notes]
        return _csv(rows)

    def __repr__(self) -> str:
        return self.as_text()


class Summarised:
    """An object that shows its summary when printed or displayed."""

    def summary(self) -> Summary:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self.summary().as_text()

    def _repr_html_(self) -> str:
        return self.summary().as_html()
