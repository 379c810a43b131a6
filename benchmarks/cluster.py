"""The memory that each Dask worker needs, with one worker and with two.

    python benchmarks/cluster.py DATA

DATA is a folder that holds a click log, as for clicks.py.
"""

import argparse
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from clicks import click_config
from harness import GIB, shardwise

sys.path.insert(0, str(Path(__file__).parent.parent))
from tests.support.dask_cluster import Cluster


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--rounds", type=int, default=10)
    options = parser.parse_args()
    for count in (1, 2):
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
