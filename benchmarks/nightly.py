"""Time a night with a little new mail beside a full run, on an archive such as r-sig."""

import argparse
import json
import shutil
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.corpus import size_of
from benchmarks.printing import note, print_table
from benchmarks.processes import MB, Run, beam_clf, compile_bytecode, measure, usable_cores

FULL = "Full run into a new store"


def hold_back(mail: Path, share: float) -> dict[Path, bytes]:
    """Cut the newest messages off each label's last mailboxes, and give what was cut."""
    tails = {}
    for folder in sorted(path for path in mail.iterdir() if path.is_dir()):
        wanted = round(share * size_of(folder))
        for mailbox in sorted(folder.iterdir(), reverse=True):
            if wanted <= 0:
                break
            content = mailbox.read_bytes()
            cut = content.rfind(b"\nFrom ", 0, max(len(content) - wanted, 0)) + 1
            tails[mailbox] = content[cut:]
            wanted -= len(content) - cut
            if cut:
                mailbox.write_bytes(content[:cut])
            else:
                mailbox.unlink()
    return tails


def take_turn(archive: Path, work: Path, share: float) -> dict[str, Run]:
    mail = shutil.copytree(archive, work / "mail")
    nightly = beam_clf("retrain", mail, "--store", work / "store", "--json")
    tails = hold_back(mail, share)
    measure(nightly)
    for mailbox, tail in tails.items():
        with mailbox.open("ab") as file:
            file.write(tail)
    return {
        FULL: measure(beam_clf("retrain", mail, "--store", work / "fresh", "--json")),
        f"Night with {share:.0%} new mail": measure(nightly),
        "Next night, with no change": measure(nightly),
        "Night after that": measure(nightly),
        "`train`, with no store": measure(beam_clf("train", mail, "--model", work / "m", "--json")),
    }


def row(name: str, turns: list[dict[str, Run]]) -> dict[str, str]:
    seconds, full = (median(turn[one].seconds for turn in turns) for one in (name, FULL))
    cells = {"Run": name, "Seconds": f"{seconds:.2f}", "Of a full run": f"{seconds / full:.0%}"}
    cells["Peak MB"] = f"{max(turn[name].peak_bytes for turn in turns) / MB:.0f}"
    record = json.loads(turns[-1][name].output)
    if "outcome" in record:
        cells["Bytes read"] = f"{record['bytes_read'] / record['archive_bytes']:.2%}"
        cells["Bytes checksummed"] = f"{record['bytes_checked'] / record['archive_bytes']:.2%}"
        cells["Outcome"] = record["outcome"]
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.nightly", description=__doc__)
    parser.add_argument("archive", type=Path, help="a folder of mailboxes for each label")
    parser.add_argument("--share", type=float, default=0.01, help="of the bytes, to be new")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    compile_bytecode()
    turns = []
    for number in range(arguments.repeats):
        note(f"Turn {number + 1} of {arguments.repeats}")
        with tempfile.TemporaryDirectory() as work:
            turns.append(take_turn(arguments.archive, Path(work), arguments.share))
    print_table([row(name, turns) for name in turns[0]])
    size = size_of(arguments.archive) / MB
    print(f"\n{size:.0f} MB of mail, {usable_cores()} cores, median of {arguments.repeats}.")


if __name__ == "__main__":
    main()
