"""Time `beam-clf train` and `score` beside the peers, as whole processes in alternation."""

import argparse
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.corpus import Corpus, mail_to_text, size_of
from benchmarks.peers import Peer, VowpalWabbit, installed_peers
from benchmarks.printing import note, print_table
from benchmarks.processes import (
    MB,
    Run,
    beam_clf,
    compile_bytecode,
    evaluate,
    measure,
    usable_cores,
)


@dataclass
class Entrant:
    name: str
    jobs: dict[str, Callable[[], Run]]
    test: Callable[[], float]
    runs: dict[str, list[Run]] = field(default_factory=dict)
    accuracies: list[float] = field(default_factory=list)

    def take_turn(self) -> None:
        for job, start in self.jobs.items():
            run = start()
            self.runs.setdefault(job, []).append(run)
            note(f"{self.name}, {job.lower()}: {run.seconds:.2f} s")
        self.accuracies.append(self.test())

    def seconds(self, job: str) -> float:
        return median(run.seconds for run in self.runs[job])


def our_entrant(corpus: Corpus, work: Path, epochs: int | None) -> Entrant:
    model, scores = work / "model", work / "scores.parquet"
    flags = ["--epochs", str(epochs)] if epochs else []
    train = beam_clf("train", corpus.train, "--model", model, *flags)
    score = beam_clf("score", corpus.train, "--model", model, "--output", scores)
    jobs = {"Train": lambda: measure(train), "Score": lambda: measure(score)}
    return Entrant(" ".join(["beam-clf", *flags]), jobs, partial(evaluate, corpus.test, model))


def peer_entrant(peer: Peer, name: str, settings: str) -> Entrant:
    jobs = {"Train": lambda: peer.train(settings), "Score": lambda: peer.score(peer.sides.train)}
    return Entrant(name, jobs, peer.accuracy)


def row(entrant: Entrant, ours: Entrant, conversion: float) -> dict[str, str]:
    cells = {"Program": entrant.name}
    for job, runs in entrant.runs.items():
        seconds = entrant.seconds(job)
        cells[f"{job}, s"] = f"{seconds:.2f}"
        cells[f"{job} ratio"] = f"{seconds / ours.seconds(job):.2f}"
        if conversion:
            total = seconds if entrant is ours else seconds + conversion
            cells[f"{job} ratio with conversion"] = f"{total / ours.seconds(job):.2f}"
        cells[f"{job} peak, MB"] = f"{median(run.peak_bytes for run in runs) / MB:.0f}"
    return cells | {"Accuracy, %": f"{100 * median(entrant.accuracies):.2f}"}


def compare(corpus: Corpus, work: Path, repeats: int, epochs: int | None) -> None:
    ours = our_entrant(corpus, work, epochs)
    entrants = [ours]
    for peer in installed_peers(corpus, work):
        entrants.append(peer_entrant(peer, peer.name, peer.timed))
        if isinstance(peer, VowpalWabbit):
            entrants.append(peer_entrant(peer, f"{peer.name}, one pass", peer.one_pass))

    note("Compiling bytecode and kernels")
    compile_bytecode()
    for start in ours.jobs.values():
        start()
    conversions = []
    for _ in range(repeats):
        for entrant in entrants:
            entrant.take_turn()
        if corpus.is_mail:
            conversions.append(measure(mail_to_text(corpus.train, work / "timed.txt")).seconds)

    conversion = median(conversions or [0.0])
    print_table([row(entrant, ours, conversion) for entrant in entrants])
    print(
        f"\nMedians of {repeats} on {usable_cores()} cores. Both jobs read the training side"
        f" ({size_of(corpus.train) / MB:.1f} MB); accuracy is on the test side."
        " A ratio is that program's time over ours. Memory is the sampled PSS of all processes."
    )
    if conversion:
        print(f"Conversion, mail to text with `email` on two processes: {conversion:.2f} s.")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("corpus", type=Path, help="holds train.txt and test.txt, or train/, test/")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--epochs", type=int, help="for beam-clf, instead of its default")
    arguments = parser.parse_args()
    corpus = Corpus.find(arguments.corpus)
    if corpus is None:
        parser.error(f"{arguments.corpus} has neither train.txt and test.txt nor train/ and test/")
    if arguments.repeats < 1:
        parser.error("--repeats must be at least 1")
    with tempfile.TemporaryDirectory() as work:
        compare(corpus, Path(work), arguments.repeats, arguments.epochs)


if __name__ == "__main__":
    main()
