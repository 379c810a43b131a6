"""The presets' test error and CPU time on real tables, beside the yardstick's peers.

    python YARDSTICK/quality.py make TABLES
    python benchmarks/quality.py YARDSTICK TABLES

The peers run in `--python`, which needs what YARDSTICK/quality.py names. Their results are kept in TABLES.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from statistics import geometric_mean, mean, median
from tempfile import TemporaryDirectory
from typing import NamedTuple

from harness import Measurement, shardwise

BASE, RIVAL = "lightgbm", "catboost"


class Outcome(NamedTuple):
    error: float
    cpu_seconds: float


def of_peer(peer: str, options: argparse.Namespace) -> dict[str, Outcome]:
    kept = options.tables / f"{peer}.jsonl"
    if not kept.exists():
        command = [options.python, options.yardstick / "quality.py", "peer", peer, options.tables]
        kept.write_bytes(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    results = map(json.loads, kept.read_text().splitlines())
    return {each["set"]: Outcome(each["error"], each["cpu_seconds"]) for each in results}


def train_on(table: Path, label: str, task: str, preset: str) -> Measurement:
    """The test rows are the peers'."""
    config = {
        "ingest": {"files": str(table.absolute())},
        "columns": {"label": label, "ignore": ["part"]},
        "split": {"method": "given", "test": "part = 'test'"},
        "train": {"task": task, "preset": preset},
    }
    with TemporaryDirectory() as folder:
        return shardwise(Path(folder), config)


def start_up() -> float:
    """The CPU seconds of a run with next to nothing to do."""
    with TemporaryDirectory() as folder:
        table = Path(folder, "tiny.csv")
        table.write_text("x,y,part\n" + "".join(f"{n % 7},{n % 9},{'train' if n % 4 else 'test'}\n" for n in range(99)))
        return median(train_on(table, "y", "regression", "plain").cpu_seconds for _ in range(3))


def of_preset(preset: str, folder: Path, index: dict[str, dict], overhead: float) -> dict[str, Outcome]:
    outcomes = {}
    for name, about in index.items():
        run = train_on(folder / f"{name}.csv", about["label"], about["task"], preset)
        error = run.output["metrics"]["test"]["rmse" if about["task"] == "regression" else "log_loss"]
        outcomes[name] = Outcome(error, run.cpu_seconds - overhead)
        print(preset, name, outcomes[name], file=sys.stderr, flush=True)
    return outcomes


def report(results: dict[str, dict[str, Outcome]], tables: list[str]) -> None:
    def line(title: str, cells: list[str]) -> None:
        print(f"{title:<20}", *(f"{cell:>10}" for cell in cells))

    shares = [[each[table].error / results[BASE][table].error for table in tables] for each in results.values()]
    line(f"of {BASE}'s error", list(results))
    for table, row in zip(tables, zip(*shares, strict=True), strict=True):
        line(table, [f"{share:.3f}" for share in row])
    line("geometric mean", [f"{geometric_mean(column):.3f}" for column in shares])
    line("worst", [f"{max(column):.3f}" for column in shares])
    line("mean CPU seconds", [f"{mean(each[table].cpu_seconds for table in tables):.1f}" for each in results.values()])
    if RIVAL in results:
        wins = [sum(each[table].error < results[RIVAL][table].error for table in tables) for each in results.values()]
        line(f"below {RIVAL}", [f"{count} of {len(tables)}" for count in wins])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("yardstick", type=Path)
    parser.add_argument("tables", type=Path)
    parser.add_argument("--python", default=sys.executable)
    parser.add_argument("--presets", nargs="*", default=["plain", "good", "best"])
    parser.add_argument("--peers", nargs="*", default=["flaml", RIVAL])
    parser.add_argument("--only", nargs="+", metavar="TABLE")
    options = parser.parse_args()
    if not (options.tables / "index.json").exists():
        sys.exit(f"{options.tables} has no tables. Write them: python {options.yardstick}/quality.py make FOLDER")

    index = json.loads((options.tables / "index.json").read_text())
    index = {name: index[name] for name in options.only or index}
    results = {peer: of_peer(peer, options) for peer in (BASE, *options.peers)}
    overhead = start_up()
    results |= {preset: of_preset(preset, options.tables, index, overhead) for preset in options.presets}
    report(results, list(index))
    print(f"The presets' times leave out {overhead:.1f} CPU seconds of start-up.")


if __name__ == "__main__":
    main()
