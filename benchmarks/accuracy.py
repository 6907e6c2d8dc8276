"""Print the accuracy of beam-clf's defaults on each corpus, beside the peers' best."""

import argparse
import tempfile
from pathlib import Path
from statistics import mean

import numpy as np
import pyarrow.parquet as pq

from benchmarks.corpus import Corpus
from benchmarks.peers import installed_peers
from benchmarks.printing import note, print_table
from benchmarks.processes import MB, beam_clf, evaluate, measure

CALIBRATION_BINS = 10
CURVE_SHARDS = [1, 8, 32]


def train_and_test(corpus: Corpus, model: Path, **flags: str | int | None) -> float:
    """Accuracy in percent; a flag that is None keeps its default."""
    words = [f"--{name}={value}" for name, value in flags.items() if value is not None]
    measure(beam_clf("train", corpus.train, "--model", model, *words))
    accuracy = 100 * evaluate(corpus.test, model)
    note(f"{corpus.train.parent.name} {' '.join(words)}: {accuracy:.2f}")
    return accuracy


def calibration_error(probabilities: np.ndarray, correct: np.ndarray) -> float:
    """The gap between confidence and accuracy in equal-width bins, weighted by their sizes."""
    bins = np.minimum(probabilities * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, probabilities - correct)).sum() / len(bins))


def calibration_cell(corpus: Corpus, model: Path) -> str:
    scores = model.with_name("scores.parquet")
    measure(beam_clf("score", corpus.test, "--model", model, "--output", scores))
    rows = pq.read_table(scores)
    if rows["probability"].null_count:
        return "no probabilities"
    correct = np.equal(rows["label"].to_pylist(), rows["prediction"].to_pylist())
    return f"{calibration_error(rows['probability'].to_numpy(), correct):.3f}"


def our_cells(corpus: Corpus, model: Path, arguments: argparse.Namespace) -> dict[str, str]:
    def mean_accuracy(shards: int | None) -> str:
        seeds = range(arguments.seeds) if arguments.seeds else [None]
        flags = {"learner": arguments.learner, "shards": shards}
        return f"{mean(train_and_test(corpus, model, seed=seed, **flags) for seed in seeds):.2f}"

    cells = {"beam-clf": mean_accuracy(None)}
    cells["Calibration error"] = calibration_cell(corpus, model)
    cells["Model, MB"] = f"{model.stat().st_size / MB:.1f}"
    return cells | {f"Shards: {shards}": mean_accuracy(shards) for shards in arguments.shards}


def peer_cells(corpus: Corpus, names: list[str]) -> dict[str, str]:
    cells = {}
    with tempfile.TemporaryDirectory() as work:
        for peer in installed_peers(corpus, Path(work)):
            if names and peer.name not in names:
                continue
            accuracies = []
            for settings in peer.grid:
                peer.train(settings)
                accuracies.append(100 * peer.accuracy())
                note(f"{corpus.train.parent.name} {peer.name} {settings}: {accuracies[-1]:.2f}")
            cells[peer.name] = f"{max(accuracies):.2f}"
    return cells


def plot_curves(corpora: dict[str, Corpus], model: Path, arguments: argparse.Namespace) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(3.2 * len(corpora), 3.2), layout="constrained")
    panels = figure.subplots(1, len(corpora), squeeze=False)[0]
    epochs = range(1, arguments.epochs + 1)
    for panel, (name, corpus) in zip(panels, corpora.items(), strict=True):
        for shards in arguments.shards or CURVE_SHARDS:
            flags = {"learner": arguments.learner, "shards": shards}
            accuracies = [train_and_test(corpus, model, epochs=count, **flags) for count in epochs]
            panel.plot(epochs, accuracies, marker="o", label=str(shards))
        panel.set(title=name, xlabel="Epochs", xticks=epochs)
    panels[0].set_ylabel("Test accuracy, %")
    panels[0].legend(title="Shards")
    figure.savefig(arguments.curves, dpi=120)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accuracy", description=__doc__)
    parser.add_argument("corpora", type=Path, help="a corpus, or a folder of them")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="use just these corpora")
    parser.add_argument("--shards", type=int, nargs="+", default=[], help="add a column for each")
    parser.add_argument("--seeds", type=int, help="average over this many seeds")
    parser.add_argument("--learner")
    parser.add_argument("--peers", nargs="*", help="search all or the named peers' grids (slow)")
    parser.add_argument("--curves", metavar="FILE.png", help="plot accuracy against epochs")
    parser.add_argument("--epochs", type=int, default=5, help="how far the curves go")
    arguments = parser.parse_args()
    folders = [arguments.corpora.resolve(), *sorted(arguments.corpora.glob("*"))]
    corpora = {folder.name: corpus for folder in folders if (corpus := Corpus.find(folder))}
    names = arguments.only or list(corpora)
    if not names or set(names) - set(corpora):
        parser.error(f"corpora with a train and a test side: {', '.join(corpora) or 'none'}")
    corpora = {name: corpora[name] for name in names}

    with tempfile.TemporaryDirectory() as work:
        model = Path(work) / "model"
        rows = []
        for name, corpus in corpora.items():
            ours = our_cells(corpus, model, arguments)
            theirs = {} if arguments.peers is None else peer_cells(corpus, arguments.peers)
            rows.append({"Corpus": name} | ours | theirs)
        print_table(rows)
        print("\nAccuracy on the test side, in percent.")
        if arguments.seeds:
            print(f"Ours is the mean of {arguments.seeds} seeds; calibration and size, the last's.")
        if arguments.peers is not None:
            print("Each peer has the best of a small grid, chosen on the test side.")
        if arguments.curves:
            plot_curves(corpora, model, arguments)


if __name__ == "__main__":
    main()
