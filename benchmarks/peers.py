"""Vowpal Wabbit, fastText and scikit-learn, each behind the same few commands."""

import importlib.util
import shutil
from abc import ABC, abstractmethod
from pathlib import Path
from statistics import mean

from benchmarks.corpus import LABEL_PREFIX, Corpus, Example, shuffled_examples
from benchmarks.printing import note
from benchmarks.processes import Command, Run, measure, module


class Peer(ABC):
    """A peer and its own copy of a corpus, in its format, with labels numbered from 1."""

    name: str
    timed: str  # unigrams and bigrams, five epochs
    grid: tuple[str, ...]

    def __init__(self, folder: Path, train: list[Example], test: list[Example]) -> None:
        folder.mkdir()
        labels = sorted({example.label for example in train})
        numbers = {label: number for number, label in enumerate(labels, 1)}
        self.label_count = len(labels)
        self.sides = Corpus(folder / "train", folder / "test")
        self.model = folder / "model"
        self.predictions = folder / "predictions"
        self._truth = [numbers.get(example.label) for example in test]
        for path, examples in zip(self.sides, (train, test), strict=True):
            with path.open("w", encoding="utf-8") as file:
                file.writelines(self.line(numbers.get(label, 1), text) for label, text in examples)

    @staticmethod
    @abstractmethod
    def is_installed() -> bool: ...

    @abstractmethod
    def line(self, label: int, text: str) -> str: ...

    @abstractmethod
    def train(self, settings: str) -> Run: ...

    @abstractmethod
    def score(self, lines: Path) -> Run:
        """Write one predicted label a line to `self.predictions`."""

    def accuracy(self) -> float:
        """That of the last model trained, on the test side."""
        self.score(self.sides.test)
        predicted = self.predictions.read_text().replace(LABEL_PREFIX, "").split()
        return mean(int(guess) == true for guess, true in zip(predicted, self._truth, strict=True))


class VowpalWabbit(Peer):
    name = "Vowpal Wabbit"
    timed = "--ngram 2 --passes 5 -k -c"
    one_pass = "--ngram 2"
    grid = tuple(
        f"--ngram {ngrams} --passes {passes} -l {rate} -k -c"
        for ngrams in (1, 2)
        for passes, rate in ((5, 0.5), (15, 0.5), (15, 2))
    )

    @staticmethod
    def is_installed() -> bool:
        return importlib.util.find_spec("vowpalwabbit") is not None

    def line(self, label: int, text: str) -> str:
        return f"{label} | {text.replace(':', ' ').replace('|', ' ')}\n"

    def train(self, settings: str) -> Run:
        fixed = f"--oaa {self.label_count} -b 24 --loss_function logistic --holdout_off {settings}"
        return measure(self._command(self.sides.train, *fixed.split(), "-f", self.model))

    def score(self, lines: Path) -> Run:
        return measure(self._command(lines, "-t", "-i", self.model, "-p", self.predictions))

    def _command(self, lines: Path, *arguments: str | Path) -> Command:
        return module("vowpalwabbit", "--quiet", "-d", lines, *arguments)


class FastText(Peer):
    name = "fastText"
    timed = "-dim 10 -wordNgrams 2 -epoch 5 -lr 0.5"
    grid = tuple(
        f"-dim {dimensions} -wordNgrams {ngrams} -epoch {epochs} -lr {rate}"
        for ngrams in (1, 2)
        for dimensions, epochs, rate in ((10, 5, 0.5), (10, 25, 0.5), (20, 50, 1))
    )

    @staticmethod
    def is_installed() -> bool:
        return shutil.which("fasttext") is not None

    def line(self, label: int, text: str) -> str:
        return f"{LABEL_PREFIX}{label} {text}\n"

    def train(self, settings: str) -> Run:
        files: Command = ["-input", self.sides.train, "-output", self.model]
        options = f"-thread 2 -verbose 0 {settings}".split()
        return measure(["fasttext", "supervised", *files, *options])

    def score(self, lines: Path) -> Run:
        run = measure(["fasttext", "predict", f"{self.model}.bin", lines])
        self.predictions.write_text(run.output)
        return run


class ScikitLearn(Peer):
    name = "scikit-learn"
    timed = "hashing"
    grid = tuple(f"tfidf {ngrams} {cost}" for ngrams in (1, 2) for cost in (1, 10))

    @staticmethod
    def is_installed() -> bool:
        return importlib.util.find_spec("sklearn") is not None

    def line(self, label: int, text: str) -> str:
        return f"{label} {text}\n"

    def train(self, settings: str) -> Run:
        return self._run("train", self.sides.train, self.model, *settings.split())

    def score(self, lines: Path) -> Run:
        return self._run("score", lines, self.model, self.predictions)

    def _run(self, *arguments: str | Path) -> Run:
        return measure(module("benchmarks.sklearn_peer", *arguments))


def installed_peers(corpus: Corpus, work: Path) -> list[Peer]:
    """The peers that are installed, each with its input ready; the others are named."""
    train, test = (shuffled_examples(side, work) for side in corpus)
    peers: list[Peer] = []
    for kind in (VowpalWabbit, FastText, ScikitLearn):
        if kind.is_installed():
            peers.append(kind(work / kind.__name__, train, test))
        else:
            note(f"{kind.name} is not installed: skipped")
    return peers
