"""Time every verb, format, shape of input, option and interface, on a large and a small input."""

import argparse
import tempfile
from pathlib import Path
from typing import NamedTuple

from benchmarks import options
from benchmarks.printing import note, print_header, print_row
from benchmarks.processes import MB, Run, beam_clf, compile_bytecode, measure, module
from benchmarks.sources import add_folders, derived

MAIL, TEXT, ROWS = "mail.mboxes", "text.txt", "text.jsonl"
TRAIN = "train {input} --model {output}"
SCORE = "score {input} --model {model} --output {output}.parquet"
SMALL_MEGABYTES = 0.3
COMPILING_SECONDS = 3
COLUMNS = ["Group", "Case", "Input", "MB", "Seconds", "Net MB/s", "Peak, MB", "Small input, s"]


class Case(NamedTuple):
    name: str
    source: str
    command: str = TRAIN  # of beam-clf, or after "api" of benchmarks.api

    @property
    def share(self) -> float:
        """NLTK would take longer than all of its neighbours together."""
        return 0.1 if "treebank" in self.command else 1


def with_flags(source: str, flags: dict[str, str]) -> list[Case]:
    return [Case(name, source, f"{TRAIN} {words}") for name, words in flags.items()]


def through_api(name: str, job: str, suffix: str = "") -> Case:
    return Case(name, ROWS, f"api {job} {{input}} {{model}} {{output}}{suffix}")


GROUPS = {
    "verbs": [
        Case("`train`", MAIL),
        Case("`evaluate --model`", MAIL, "evaluate {input} --model {model}"),
        Case("`evaluate --folds 5`", MAIL, "evaluate {input} --folds 5"),
        Case("`score`", MAIL, SCORE),
        Case("`featurize`", MAIL, "featurize {input} --output {output}"),
        Case("`extract`", MAIL, "extract {input} --output {output}.parquet"),
        Case("`explain`", MAIL, "explain {input} --model {model}"),
        Case("`tune`", MAIL, "tune {input} --model {output}"),
        Case("`retrain`, first night", MAIL, "retrain {input} --store {output}"),
    ],
    "formats": [
        Case("fastText lines", TEXT),
        Case("JSON Lines", ROWS),
        Case("CSV", "text.csv"),
        Case("Parquet", "text.parquet"),
        Case("mbox", MAIL),
        Case("One gzip", "text.txt.gz"),
        Case("Zip of messages", "mail.zip"),
        Case("Files of 200 bytes", "notes.files"),
    ],
    "shapes": [
        Case("Rows of 80 bytes", "sms.txt"),
        Case("Japanese", "japanese.txt"),
        Case("20 labels", "20-labels.txt"),
        Case("500 labels", "500-labels.txt"),
        Case("Mostly attachments", "attachments.mboxes"),
        Case("Endless vocabulary", "new-words.txt"),
    ],
    "learners": with_flags(TEXT, options.LEARNERS | options.MULTICLASS | options.OTHER_LEARNING),
    "features": with_flags(MAIL, options.FEATURES | options.OTHER_FEATURES),
    "interfaces": [
        through_api("`Train`", "train"),
        Case("`score`", ROWS, SCORE),
        through_api("`Score` on batches", "batches", ".parquet"),
        through_api("`Score` on ordinary rows", "rows"),
        through_api("`Model.predict`", "predict"),
    ],
}


def run(case: Case, source: Path, models: Path) -> Run:
    """A case that needs a model gets one trained on its own input."""
    model = models / f"{source.parent.name}-{source.name}"
    if "{model}" in case.command and not model.exists():
        measure(beam_clf("train", source, "--model", model))
    with tempfile.TemporaryDirectory() as scratch:
        paths = {"input": source, "model": model, "output": Path(scratch) / "output"}
        verb, *words = (word.format(**paths) for word in case.command.split())
        return measure(
            module("benchmarks.api", *words) if verb == "api" else beam_clf(verb, *words)
        )


def figures(case: Case, arguments: argparse.Namespace, models: Path) -> list[str]:
    megabytes = arguments.megabytes * case.share
    small_input, large_input = (
        derived(arguments.corpora, arguments.work, case.source, size)
        for size in (SMALL_MEGABYTES, megabytes)
    )
    small = run(case, small_input, models)
    if small.seconds > COMPILING_SECONDS:  # perhaps a kernel's first use
        small = run(case, small_input, models)
    large = run(case, large_input, models)
    more, longer = megabytes - SMALL_MEGABYTES, large.seconds - small.seconds
    rate = f"{more / longer:.1f}" if min(more, longer) > 0 else "too quick to tell"
    peak = f"{large.peak_bytes / MB:.0f}"
    return [f"{megabytes:g}", f"{large.seconds:.2f}", rate, peak, f"{small.seconds:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.wide", description=__doc__)
    add_folders(parser)
    parser.add_argument("--only", nargs="+", choices=GROUPS)
    parser.add_argument("--megabytes", type=float, default=40, help="of each large input")
    arguments = parser.parse_args()
    compile_bytecode()
    print_header(COLUMNS, left=3)
    failures = 0
    with tempfile.TemporaryDirectory() as models:
        for group in arguments.only or GROUPS:
            for case in GROUPS[group]:
                try:
                    cells = figures(case, arguments, Path(models))
                except SystemExit as failure:
                    note(str(failure))
                    cells, failures = ["", "failed", "", "", ""], failures + 1
                print_row([group, case.name, case.source, *cells])
    print(
        "\nOne run each of whole processes, of `train` where no verb is named. MB counts the"
        f" documents, uncompressed. The small input is {SMALL_MEGABYTES} MB, and its time stands"
        " for start-up in the net rate; a small `score` or `explain` skips Beam, so their rates"
        " include Beam's start-up. Memory is the sampled PSS of all processes."
    )
    raise SystemExit(f"{failures} cases failed" if failures else 0)


if __name__ == "__main__":
    main()
