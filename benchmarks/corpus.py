"""A benchmark corpus: train.txt and test.txt of fastText lines, or train/ and test/ of mail."""

import random
from pathlib import Path
from typing import NamedTuple

from benchmarks.processes import Command, measure, module

LABEL_PREFIX = "__label__"


class Corpus(NamedTuple):
    train: Path
    test: Path

    @classmethod
    def find(cls, folder: Path) -> "Corpus | None":
        for suffix in (".txt", ""):
            sides = cls(folder.resolve() / f"train{suffix}", folder.resolve() / f"test{suffix}")
            if sides.train.exists() and sides.test.exists():
                return sides
        return None

    @property
    def is_mail(self) -> bool:
        return self.train.is_dir()


class Example(NamedTuple):
    label: str
    text: str


def size_of(path: Path) -> int:
    files = path.rglob("*") if path.is_dir() else [path]
    return sum(file.stat().st_size for file in files if file.is_file())


def mail_to_text(mail: Path, lines: Path) -> Command:
    return module("benchmarks.mail_text", mail, lines)


def shuffled_examples(side: Path, work: Path) -> list[Example]:
    """One side as the peers need it: text, and not sorted by label."""
    lines = work / "converted.txt" if side.is_dir() else side
    if side.is_dir():
        measure(mail_to_text(side, lines))
    with lines.open(encoding="utf-8", errors="replace", newline="\n") as file:
        fields = (line.strip().partition(" ") for line in file if not line.isspace())
        examples = [Example(label.removeprefix(LABEL_PREFIX), text) for label, _, text in fields]
    random.Random(0).shuffle(examples)
    return examples
