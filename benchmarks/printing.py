"""Results go to standard output as Markdown, and progress to standard error."""

import sys
from collections.abc import Sequence


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def print_table(rows: Sequence[dict[str, str]]) -> None:
    """The columns are the rows' keys; all but the first are aligned right."""
    columns = list(dict.fromkeys(column for row in rows for column in row))
    print_header(columns)
    for row in rows:
        print_row([row.get(column, "") for column in columns])


def print_header(columns: Sequence[str], left: int = 1) -> None:
    print_row(columns)
    print_row(["---"] * left + ["--:"] * (len(columns) - left))


def print_row(cells: Sequence[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)
