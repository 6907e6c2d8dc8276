"""Measure `beam-clf extract`: its speed on one core, and its memory on one huge mbox."""

import argparse
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from statistics import median

from benchmarks.corpus import size_of
from benchmarks.printing import note, print_table
from benchmarks.processes import MB, Run, beam_clf, compile_bytecode, measure, usable_cores


@contextmanager
def one_core() -> Iterator[None]:
    """Processes started inside inherit the limit."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def is_mbox(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(5) == b"From "


def build_mbox(sources: list[Path], target: Path, size: float) -> None:
    with target.open("wb") as output:
        for source in cycle(sources):
            with source.open("rb") as file:
                shutil.copyfileobj(file, output)
            output.write(b"\n\n")
            if output.tell() >= size:
                return


def extract_row(name: str, source: Path, work: Path, repeats: int) -> dict[str, str]:
    note(f"Extracting {name}")
    runs = [extract(source, work) for _ in range(repeats)]
    megabytes, seconds = size_of(source) / MB, median(run.seconds for run in runs)
    return {
        "Input": name,
        "Cores": str(usable_cores()),
        "MB": f"{megabytes:.0f}",
        "Time, s": f"{seconds:.2f}",
        "MB/s": f"{megabytes / seconds:.1f}",
        "Peak, MB": f"{max(run.peak_bytes for run in runs) / MB:.0f}",
    }


def extract(source: Path, work: Path) -> Run:
    run = measure(beam_clf("extract", source, "--output", work / "extracted"))
    shutil.rmtree(work / "extracted")
    return run


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.reading", description=__doc__)
    parser.add_argument("mboxes", type=Path, help="an mbox, or a folder of them")
    parser.add_argument("--repeats", type=int, default=3, help="of the run on one core")
    parser.add_argument("--gigabytes", type=float, default=5, help="the huge mbox's size; 0: none")
    arguments = parser.parse_args()
    given = arguments.mboxes.resolve()
    sources = list(filter(is_mbox, [given, *sorted(given.rglob("*"))]))
    if not sources:
        parser.error(f"no mbox in {arguments.mboxes}")
    if arguments.repeats < 1:
        parser.error("--repeats must be at least 1")
    if not hasattr(os, "sched_setaffinity"):
        parser.error("this system cannot keep a process to one core")

    compile_bytecode()
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        extract(given, work)  # compiles the kernels and fills the file cache
        with one_core():
            rows = [extract_row("the mboxes", given, work, arguments.repeats)]
        if arguments.gigabytes:
            build_mbox(sources, work / "huge.mbox", arguments.gigabytes * 1000 * MB)
            rows.append(extract_row("one mbox of copies", work / "huge.mbox", work, 1))
    print_table(rows)
    print("\nWhole processes, start-up included. Memory is the sampled PSS of all processes.")


if __name__ == "__main__":
    main()
