"""Plain text and tables as LaTeX, Word and Markdown. In each, users' text stays text."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from detect.report.page import Table, printable

_LATEX = str.maketrans(
    {
        **{mark: f"\\{mark}" for mark in "&%$#_{}"},
        **{mark: f"{{{mark}}}" for mark in "[]*"},  # after the end of a row, these would be its options
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        '"': "''",
        "–": "--",
        "\u2003": r"\hspace*{1em}",
        **{
            mark: f"${name}$"
            for mark, name in {"±": r"\pm", "×": r"\times", "≥": r"\geq", "≤": r"\leq", "−": "-"}.items()
        },
        "°": r"\textdegree{}",
    }
)
_MARKDOWN = re.compile(r"[\\`*_\[\]<>|&~$#]")
_MOST_ROWS_IN_FLOAT = 30
_WIDEST_COLUMN = 60  # characters; longer cells are wrapped
_COLUMN_MARGIN = 4  # characters
_BOLD = 1.4  # a heading's letters are this much wider than digits
_LINE_CHARACTERS = 110  # that fit across a page in small type
_WORD_INCHES = 7.0
_WORD_MARGIN_INCHES = 0.75
_STAND_IN = r"""  \ifcsname u8:\detokenize{%(letter)s}\endcsname\else
    \DeclareUnicodeCharacter{%(code)04X}{{[}U+%(code)04X{]}}\fi
"""
_LATEX_PREAMBLE = r"""\documentclass{article}
\usepackage[margin=2cm]{geometry}
\usepackage{array,booktabs,longtable,iftex}
\ifPDFTeX
  \usepackage[T1]{fontenc}
%s\else
  \usepackage{fontspec}
\fi
\begin{document}
"""


@dataclass(frozen=True)
class Passage:
    heading: str
    paragraphs: list[str]


@dataclass(frozen=True)
class Captioned:
    name: str  # of its files, and of its label in LaTeX
    caption: str
    table: Table

    @property
    def cells(self) -> list[list[str]]:
        return [[printable(cell).replace("\n", " ") for cell in row] for row in [self.table.header, *self.table.rows]]

    @property
    def widths(self) -> np.ndarray:
        """Of its columns, as shares of a line."""
        longest = np.array([[len(cell) for cell in row] for row in self.cells]).max(0)
        longest = np.maximum(longest, [_BOLD * len(name) for name in self.table.header])
        widths = longest.clip(max=_WIDEST_COLUMN) + _COLUMN_MARGIN
        return np.floor(1000 * widths / max(widths.sum(), _LINE_CHARACTERS)) / 1000


def latex_text(text: str) -> str:
    return re.sub(r"-(?=-)", "-\0", printable(text)).translate(_LATEX).replace("\0", "{}")


def latex_passages(passages: Sequence[Passage]) -> str:
    blocks = []
    for passage in passages:
        blocks += [rf"\subsection*{{{latex_text(passage.heading)}}}", *map(latex_text, passage.paragraphs)]
    return "\n\n".join(blocks) + "\n"


def latex_table(item: Captioned) -> str:
    """A float, or a longtable if it may not fit a page."""
    columns = "".join(
        rf">{{\raggedright\arraybackslash}}p{{\dimexpr {width:.3f}\linewidth-2\tabcolsep}}" for width in item.widths
    )
    header, *rows = (" & ".join(map(latex_text, row)) + r" \\" for row in item.cells)
    caption = rf"\caption{{{latex_text(item.caption)}}}\label{{tab:{item.name}}}"
    style = r"\footnotesize\setlength{\tabcolsep}{3pt}"
    if sum(max(map(len, row)) // _WIDEST_COLUMN + 1 for row in item.cells) > _MOST_ROWS_IN_FLOAT:
        start = [r"\begingroup" + style, rf"\begin{{longtable}}{{{columns}}}", caption + r" \\"]
        head = [r"\toprule", header, r"\midrule", r"\endfirsthead", r"\toprule", header, r"\midrule", r"\endhead"]
        end = [r"\end{longtable}", r"\endgroup"]
    else:
        start = [r"\begin{table}[htbp]", r"\centering" + style, caption, rf"\begin{{tabular}}{{{columns}}}"]
        head = [r"\toprule", header, r"\midrule"]
        end = [r"\end{tabular}", r"\end{table}"]
    return "\n".join([r"% Needs \usepackage{array,booktabs,longtable}", *start, *head, *rows, r"\bottomrule", *end, ""])


def latex_document(parts: Sequence[str]) -> str:
    """pdfLaTeX stops at a letter that it lacks, so there such a letter shows as its number."""
    body = "\n\\clearpage\n".join(parts)
    beyond_latin = sorted({ord(letter) for letter in body if not letter.isascii()})
    stand_ins = "".join(_STAND_IN % {"letter": chr(code), "code": code} for code in beyond_latin)
    return _LATEX_PREAMBLE % stand_ins + body + "\\end{document}\n"


def write_word(path: Path, passages: Sequence[Passage] = (), tables: Sequence[Captioned] = ()) -> None:
    from docx import Document
    from docx.shared import Inches, Pt

    document = Document()
    document.core_properties.author = document.core_properties.comments = ""
    section = document.sections[0]
    section.left_margin = section.right_margin = Inches(_WORD_MARGIN_INCHES)
    for passage in passages:
        document.add_heading(printable(passage.heading), 2)
        for paragraph in passage.paragraphs:
            document.add_paragraph(printable(paragraph))
    in_cells = document.styles.add_style("Table text", document.styles["Normal"].type)
    in_cells.font.name = "Arial"
    in_cells.font.size = Pt(8)
    for number, item in enumerate(tables, 1):
        caption = document.add_paragraph(f"Table {number}. {printable(item.caption)}", "Caption")
        caption.paragraph_format.keep_with_next = True
        table = document.add_table(0, len(item.table.header), "Table Grid")
        table.autofit = False
        for column, width in zip(table.columns, item.widths / item.widths.sum(), strict=True):
            column.width = Inches(_WORD_INCHES * width)
        for place, row in enumerate(item.cells):
            for cell, text in zip(table.add_row().cells, row, strict=True):
                inside = cell.paragraphs[0]
                inside.style = in_cells
                inside.add_run(text).bold = place == 0
        document.add_paragraph()
    document.save(str(path))


def markdown_text(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", printable(text))


def markdown_passages(passages: Sequence[Passage]) -> str:
    blocks = []
    for passage in passages:
        blocks += [f"## {markdown_text(passage.heading)}", *map(markdown_text, passage.paragraphs)]
    return "\n\n".join(blocks) + "\n"


def markdown_table(item: Captioned) -> str:
    header, *rows = ("| " + " | ".join(map(markdown_text, row)) + " |" for row in item.cells)
    return "\n".join([markdown_text(item.caption), "", header, "|---" * len(item.table.header) + "|", *rows, ""])
