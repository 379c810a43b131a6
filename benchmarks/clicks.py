"""Shardwise against a pandas and a polars script, on a synthetic click log.

    python benchmarks/clicks.py YARDSTICK DATA

YARDSTICK is the folder that holds peers.py and make_clicks.py, and DATA is a folder that make_clicks.py wrote.
"""

import argparse
import sys
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

from harness import WITHOUT_PREFECT, Measurement, against_plan, describe, measure, ratio, shardwise


def click_config(data: Path, rounds: int) -> dict[str, Any]:
    return {
        "ingest": {"files": str(data.absolute() / "*.tsv"), "names": ["label", "I{1..13}", "C{1..26}"]},
        "columns": {"label": "label", "group": "C1"},
        "train": {"rounds": rounds, "early_stopping": 0, "categories": "top", "params": {"num_leaves": 63}},
    }


def outcome(run: Measurement) -> str:
    return f"AUC {run.output['metrics']['test']['auc']:.4f}, rows {run.output['rows']}"


def with_own_peak(peer: Measurement) -> Measurement:
    """A script's peak lasts a second or two, and often falls between samples. The kernel keeps it exactly."""
    return replace(peer, peak_bytes=int(peer.output["peak_mib"] * 2**20))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("yardstick", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--peers", nargs="*", default=["polars", "pandas"])
    parser.add_argument("--fast", action="store_true", help="also run with train.preset: fast, and no other setting")
    parser.add_argument("--without-prefect", action="store_true", help="also run with threads in place of flows")
    parser.add_argument("--warm-peers", action="store_true", help="let each peer boost one round before it is timed")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument(
        "--then", nargs="+", default=[], metavar="KEY=VALUE", help="then run again in that workspace, with these"
    )
    options = parser.parse_args()
    if not (options.yardstick / "peers.py").exists():
        sys.exit(f"{options.yardstick} has no peers.py. This benchmark needs the yardstick folder.")
    if not any(options.data.glob("*.tsv")):
        sys.exit(
            f"{options.data} has no click log. Write one: python {options.yardstick}/make_clicks.py {options.data}"
        )

    config = click_config(options.data, options.rounds)
    configs = {"preset fast": config | {"train": {"preset": "fast"}}} if options.fast else {}
    configs["shardwise"] = config
    changes = [f"--set={assignment}" for assignment in options.set]
    runs: dict[str, list[Measurement]] = defaultdict(list)
    with TemporaryDirectory(dir=options.data.absolute().parent) as folder:
        plans = {name: shardwise(Path(folder), each, "plan", *changes) for name, each in configs.items()}
        for _ in range(options.repeats):
            for name, each in configs.items():
                runs[name].append(shardwise(Path(folder), each, "run", *changes))
            for peer in options.peers:
                script = [sys.executable, options.yardstick / "peers.py", peer, options.data]
                if options.warm_peers:
                    measure([*script, "--rounds", 1])
                runs[peer].append(measure([*script, "--rounds", options.rounds]))
            if options.without_prefect:
                runs["without Prefect"].append(
                    shardwise(Path(folder), config, "run", *changes, program=WITHOUT_PREFECT)
                )
        if options.then:
            again = shardwise(
                Path(folder), config, "run", *changes, *(f"--set={each}" for each in options.then), fresh=False
            )
            print(f"then, with {options.then}: {describe([again])}, {outcome(again)}")

    for peer in options.peers:
        boosting, auc = median(run.output["boost_s"] for run in runs[peer]), runs[peer][0].output["test_auc"]
        print(f"{peer}: {describe(runs[peer])}, AUC {auc:.4f}, boosting {boosting:.1f} s")
    if options.without_prefect:
        plans["without Prefect"] = plans["shardwise"]
    for name, planned in plans.items():
        report(name, runs[name], planned, {peer: runs[peer] for peer in options.peers})


def report(name: str, ours: list[Measurement], planned: Measurement, peers: dict[str, list[Measurement]]) -> None:
    print(f"{name}: {describe(ours)}, {outcome(ours[0])}")
    for index, stage in enumerate(ours[0].output["stages"]):
        print(f"  {stage['name']}: {median(run.output['stages'][index]['seconds'] for run in ours):.1f} s")
    print(f"  before boosting: {median(run.seconds_to_boosting for run in ours):.1f} s")
    print(f"  metrics and intervals: {median(run.seconds_of_metrics / run.seconds for run in ours):.1%} of the time")
    print(f"  {against_plan(planned, ours[0])}")
    for peer, runs in peers.items():
        print(f"  of the {peer} script's time: {ratio(ours, runs)}; of its memory: {ratio(ours, runs, 'peak_bytes')}")
        print(f"  of the peak memory that it reports: {ratio(ours, list(map(with_own_peak, runs)), 'peak_bytes')}")
        print(f"  of its CPU time: {ratio(ours, runs, 'cpu_seconds')}")


if __name__ == "__main__":
    main()
