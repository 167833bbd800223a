"""Tables as Markdown, LaTeX and HTML. Each format escapes user-defined text."""

import html
import re
from collections.abc import Sequence
from dataclasses import dataclass

_LATEX_ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "[": "{[}",
        "]": "{]}",
        "*": "{*}",
        "±": r"$\pm$",
        "Δ": r"$\Delta$",
        "†": r"$^\dagger$",
    }
)
# An underscore between two letters or digits needs no escape.
_MARKDOWN_SPECIAL_PATTERN = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")


class BoldText(str):
    """The text of a cell that is rendered in bold."""

    __slots__ = ()


@dataclass(frozen=True)
class ReportTable:
    """A table of text cells.

    Attributes:
        title: The heading in Markdown and HTML, and a comment in LaTeX.
        headers: The column headers.
        rows: The cells of each row.
        label_column_count: The number of left-aligned columns. The remaining ones are numeric.
        notes: The footnotes.
    """

    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    label_column_count: int = 1
    notes: Sequence[str] = ()

    def to_markdown(self) -> str:
        """Return a GitHub-style table whose columns also align as plain text."""
        rows = [list(map(_format_markdown_cell, row)) for row in (self.headers, *self.rows)]
        widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
        is_label = [index < self.label_column_count for index in range(len(widths))]
        rows.insert(1, ["---" if is_left_aligned else "--:" for is_left_aligned in is_label])
        lines = []
        for row_index, row in enumerate(rows):
            fill_character = "-" if row_index == 1 else " "
            cells = (
                cell.ljust(width, fill_character)
                if is_left_aligned
                else cell.rjust(width, fill_character)
                for cell, width, is_left_aligned in zip(row, widths, is_label, strict=True)
            )
            lines.append(f"| {' | '.join(cells)} |")
        notes = [f"- {_format_markdown_cell(note)}" for note in self.notes]
        heading = f"## {_format_markdown_cell(self.title)}"
        return "\n".join([heading, "", *lines, *([""] if notes else []), *notes, ""])

    def to_latex(self) -> str:
        """Return a tabular for the booktabs package, with the notes below it."""
        header, *rows = (
            " & ".join(map(_format_latex_cell, row)) + r" \\" for row in (self.headers, *self.rows)
        )
        alignment = ("l" * self.label_column_count).ljust(len(self.headers), "r")
        lines = [f"% {' '.join(self.title.split())}", rf"\begin{{tabular}}{{{alignment}}}"]
        lines += [r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}"]
        lines += [rf"\par{{\footnotesize {_format_latex_cell(note)}}}" for note in self.notes]
        return "\n".join([*lines, ""])

    def to_html(self) -> str:
        """Return a heading, a table and a list of notes."""

        def format_row(row: Sequence[str], tag: str) -> str:
            cells = []
            for index, cell in enumerate(row):
                text = html.escape(cell)
                text = f"<strong>{text}</strong>" if isinstance(cell, BoldText) else text
                css_class = "label" if index < self.label_column_count else "number"
                cells.append(f'<{tag} class="{css_class}">{text}</{tag}>')
            return f"<tr>{''.join(cells)}</tr>"

        body = "\n".join(format_row(row, "td") for row in self.rows)
        notes = "".join(f"<li>{html.escape(note)}</li>" for note in self.notes)
        return (
            f'<h2>{html.escape(self.title)}</h2>\n<div class="scroll"><table>\n'
            f"<thead>{format_row(self.headers, 'th')}</thead>\n<tbody>\n{body}\n</tbody>\n"
            f"</table></div>\n<ul>{notes}</ul>"
        )


def _format_markdown_cell(cell: str) -> str:
    text = " ".join(cell.split())
    # Brackets around numbers, as in an interval, cannot start a link.
    if not re.fullmatch(r"\[[-+\d., ]+\]", text):
        text = _MARKDOWN_SPECIAL_PATTERN.sub(r"\\\g<0>", text)
    return f"**{text}**" if isinstance(cell, BoldText) else text


def _format_latex_cell(cell: str) -> str:
    text = " ".join(cell.split()).translate(_LATEX_ESCAPES)
    text = re.sub(r"(?<![\w=-])-(?=\d+\.\d)", "$-$", text)  # A minus sign, not a hyphen.
    return rf"\textbf{{{text}}}" if isinstance(cell, BoldText) else text
