"""Summaries as text, HTML, LaTeX and CSV."""

import csv
import html
import io
import re
import textwrap
from collections.abc import Sequence

import pandas as pd
from statsmodels.iolib.summary import Summary as StatsmodelsSummary
from statsmodels.iolib.table import SimpleTable

from memarkov.report.text import label_text, number

# A summary in text is at least this many characters wide.
_WIDTH = 88
_COLUMN_GAP = "  "
# A spreadsheet runs a cell that starts like this, unless it is a number.
_FORMULA_START = re.compile(r"\s*[=+\-@]|[\t\r]")
_NEGATIVE_NUMBER = re.compile(r"-(\d[\d,]*(\.\d+)?(e[-+]?\d+)?|inf) *")
# Brackets and stars go in braces, or the \\ that ends the row before would read them as its options.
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


def _html(text: str) -> str:
    # A notebook's MathJax would read the text between two dollar signs in one element.
    return html.escape(text).replace("$", "<span>$</span>")


def _latex(text: str) -> str:
    return text.translate(_LATEX)


class Table(SimpleTable):
    """A statsmodels table whose cells stay text in every format.

    The methods accept statsmodels' formatting options, and ignore them.

    Parameters
    ----------
    rows : list of lists of str
        The first column holds the stubs, which name the rows.
    title : str, optional
    headed : bool
        Whether the first row names the columns. If it does not, stubs and values alternate along each row.
    """

    def __init__(self, rows: Sequence[Sequence[str]], *, title: str = "", headed: bool = True) -> None:
        super().__init__([list(row) for row in rows], title=title or None)
        self.cells = [list(row) for row in rows]
        self.caption = title
        self.headed = headed

    @classmethod
    def from_frame(cls, frame: pd.DataFrame, title: str = "", digits: int = 4) -> "Table":
        """A frame with its labels, and its floats to `digits` decimals."""
        rows = [["", *map(str, frame.columns)]]
        # As objects, integers stay integers beside a column of floats.
        body = frame.astype(object).to_numpy()
        for label, values in zip(frame.index, body, strict=True):
            entries = [number(value, digits) for value in values]
            rows.append([label_text(label), *entries])
        return cls(rows, title=title)

    def _is_stub(self, column: int) -> bool:
        if self.headed:
            return column == 0
        return column % 2 == 0

    def as_text(self, width: int = 0, **_: object) -> str:
        """Aligned columns, spread out to fill `width` characters if they need fewer."""
        widths = [max(map(len, column)) for column in zip(*self.cells, strict=True)]
        n_gaps = len(widths) - 1
        unused = max(width - sum(widths) - len(_COLUMN_GAP) * n_gaps, 0)
        spare = unused // max(n_gaps, 1)
        gap = _COLUMN_GAP + " " * spare
        lines = [gap.join(self._aligned(row, widths)).rstrip() for row in self.cells]
        if self.headed:
            lines.insert(1, "-" * max(map(len, lines)))
        if self.caption:
            lines.insert(0, self.caption)
        return "\n".join(lines)

    def _aligned(self, row: list[str], widths: list[int]) -> list[str]:
        cells = []
        for column, cell in enumerate(row):
            if self._is_stub(column):
                cells.append(cell.ljust(widths[column]))
            else:
                cells.append(cell.rjust(widths[column]))
        return cells

    def as_html(self, **_: object) -> str:
        """A `<table>` element."""
        lines = ['<table class="simpletable">']
        if self.caption:
            lines.append(f'<caption style="caption-side: top">{html.escape(self.caption)}</caption>')
        for position, row in enumerate(self.cells):
            is_header = self.headed and position == 0
            cells = [self._html_cell(cell, column, is_header) for column, cell in enumerate(row)]
            lines.append(f"<tr>{''.join(cells)}</tr>")
        lines.append("</table>")
        return "\n".join(lines)

    def _html_cell(self, cell: str, column: int, is_header: bool) -> str:
        is_stub = self._is_stub(column)
        tag = "th" if is_stub or is_header else "td"
        side = "left" if is_stub else "right"
        return f'<{tag} style="text-align: {side}; padding: 0.1em 0.7em">{_html(cell)}</{tag}>'

    def as_csv(self, **_: object) -> str:
        """The cells, without the caption, so that the first row is the header."""
        return _csv(self.cells)

    def as_latex_tabular(self, center: bool = True, **_: object) -> str:
        """A `tabular` environment, with the caption as its first row."""
        n_columns = len(self.cells[0])
        alignments = "".join("l" if self._is_stub(column) else "r" for column in range(n_columns))
        rows = [" & ".join(map(_latex, row)) + r" \\" for row in self.cells]
        if self.headed:
            rows.insert(1, r"\hline")

        lines = [rf"\begin{{tabular}}{{{alignments}}}"]
        if self.caption:
            lines.append(rf"\multicolumn{{{n_columns}}}{{l}}{{\textbf{{{_latex(self.caption)}}}}} \\")
        lines += [r"\hline", *rows, r"\hline", r"\end{tabular}"]
        if center:
            lines = [r"\begin{center}", *lines, r"\end{center}"]
        return "\n".join(lines)


def _in_two_columns(facts: Sequence[Sequence[str]]) -> Table:
    """The first half of the facts on the left, and the rest beside them."""
    entries = [[f"{name}:", value] for name, value in facts]
    if len(entries) % 2:
        entries.append(["", ""])
    half = len(entries) // 2
    rows = [left + right for left, right in zip(entries[:half], entries[half:], strict=True)]
    return Table(rows, headed=False)


class Summary(StatsmodelsSummary):
    """Facts, tables and notes that print as text and render in a notebook.

    `as_text`, `as_html`, `as_latex` and `as_csv` give the other forms.

    Parameters
    ----------
    title : str
    facts : list of (name, value)
        They become the first of `self.tables`.
    tables : list of Table
    notes : list of str
    """

    def __init__(
        self, title: str, facts: Sequence[Sequence[str]], tables: Sequence[Table] = (), notes: Sequence[str] = ()
    ) -> None:
        super().__init__()
        self.title = title
        self.notes = list(notes)
        self.tables = [_in_two_columns(facts), *tables]
        # statsmodels keeps a summary's notes here.
        self.extra_txt = "\n".join(self.notes)

    def as_text(self) -> str:
        """The tables between rules, and then the notes."""
        first_line_of_facts = self.tables[0].as_text().partition("\n")[0]
        width = max(_WIDTH, len(first_line_of_facts))
        rule = "=" * width
        lines = [self.title.center(width).rstrip(), rule]
        # The facts and the main table fill the width, and the others take what they need.
        for table in self.tables[:2]:
            lines += [table.as_text(width), rule]
        for table in self.tables[2:]:
            lines += [table.as_text(), rule]
        bullets = textwrap.TextWrapper(
            width, initial_indent="* ", subsequent_indent="  ", break_on_hyphens=False, break_long_words=False
        )
        lines += [bullets.fill(note) for note in self.notes]
        return "\n".join(lines)

    def as_html(self) -> str:
        """A fragment of a page: the title, the tables and a list of the notes."""
        parts = [f"<p><strong>{html.escape(self.title)}</strong></p>"]
        parts += [table.as_html() for table in self.tables]
        if self.notes:
            items = "".join(f"<li>{_html(note)}</li>" for note in self.notes)
            parts.append(f"<ul>{items}</ul>")
        return "\n".join(parts)

    def as_latex(self) -> str:
        """A fragment of a document, which needs no packages."""
        parts = [rf"\begin{{center}}\textbf{{{_latex(self.title)}}}\end{{center}}"]
        parts += [table.as_latex_tabular() for table in self.tables]
        parts += [rf"\noindent {_latex(note)}" for note in self.notes]
        return "\n\n".join(parts)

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
