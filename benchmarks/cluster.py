"""What the run's own process reads during ingest on Dask, and the memory that each worker needs.

    python benchmarks/cluster.py DATA

DATA is a folder that holds a click log, as for clicks.py.
"""

import argparse
import json
import re
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from clicks import click_config
from harness import GIB, SHARDWISE, shardwise

sys.path.insert(0, str(Path(__file__).parent.parent))
from tests.support.dask_cluster import Cluster


def ingest(data: Path) -> None:
    """Count what the run's own process reads of the sources, its look at their start included. It needs strace."""
    files = sorted(data.absolute().glob("*.tsv"))
    with TemporaryDirectory(dir=data.absolute().parent) as folder, Cluster(Path(folder)) as cluster:
        Path(folder, "job.yaml").write_text(json.dumps(click_config(data, 1) | {"resources": cluster.resources()}))
        trace = ["strace", "--follow-forks", "--seccomp-bpf", "--trace=read,pread64", "--output=trace"]
        trace += [f"--trace-path={file}" for file in files]
        subprocess.run(
            [*trace, SHARDWISE, "run", "job.yaml", "--to=ingest"], cwd=folder, check=True, capture_output=True
        )
        read = sum(map(int, re.findall(r"= (\d+)$", Path(folder, "trace").read_text(), re.MULTILINE)))
    size = sum(file.stat().st_size for file in files)
    print(f"ingest on two workers: the run reads {read / 1e6:.1f} MB of {size / 1e6:,.0f}, or {read / size:.2%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--workers", type=int, nargs="*", default=[1, 2])
    options = parser.parse_args()
    ingest(options.data)
    for count in options.workers:
        with TemporaryDirectory(dir=options.data.absolute().parent) as folder, Cluster(Path(folder), 0) as cluster:
            workers = [cluster.add_worker(nanny=True, memory="10GB") for _ in range(count)]
            config = click_config(options.data, options.rounds) | {"resources": cluster.resources(memory="9GB")}
            planned = shardwise(Path(folder), config, "plan").output["peak_memory_bytes"]
            run = shardwise(Path(folder), config, "run", beside=[cluster.scheduler, *workers])
        scheduler, *peaks = (f"{peak / GIB:.2f}" for peak in run.peaks_beside)
        print(f"{count} worker(s): {run.seconds:.0f} s, AUC {run.output['metrics']['test']['auc']:.4f}")
        print(f"  GiB a worker: {' and '.join(peaks)}; planned: {planned / GIB:.2f}")
        print(f"  GiB for the run's own processes: {run.peak_bytes / GIB:.2f}; for the scheduler: {scheduler}")


if __name__ == "__main__":
    main()
