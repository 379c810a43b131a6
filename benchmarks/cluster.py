"""What the run's own process reads during ingest on Dask, and the memory that each worker needs.

    python benchmarks/cluster.py DATA

DATA is a folder that holds a click log, as for clicks.py.
"""

import argparse
import json
import shutil
import subprocess
import sys
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from clicks import click_config
from harness import GIB, shardwise

sys.path.insert(0, str(Path(__file__).parent.parent))
from tests.support.dask_cluster import Cluster

INGEST = """
import psutil, shardwise
shardwise.run("job.yaml", to="ingest")
print(psutil.Process().io_counters().read_chars)
"""


def bytes_read_in_ingest(cluster: Cluster, folder: Path, config: dict) -> int:
    """Return all that the run's own process reads until ingest ends, from files and sockets, its own code included."""
    (folder / "job.yaml").write_text(json.dumps(config | {"resources": cluster.resources()}))
    shutil.rmtree(folder / ".shardwise", ignore_errors=True)
    return int(subprocess.run([sys.executable, "-c", INGEST], cwd=folder, check=True, capture_output=True).stdout)


def ingest(data: Path) -> None:
    """The same run on a thousand of the rows shows what is read whatever the data."""
    with TemporaryDirectory(dir=data.absolute().parent) as scratch, Cluster(Path(scratch)) as cluster:
        folder, files = Path(scratch), sorted(data.glob("*.tsv"))
        with files[0].open() as file:
            (folder / "few.tsv").write_text("".join(islice(file, 1_000)))
        _, few, whole = (
            bytes_read_in_ingest(cluster, folder, click_config(each, 1)) for each in (folder, folder, data)
        )
    size = sum(file.stat().st_size for file in files)
    print(f"ingest reads {whole / 1e6:.1f} MB here, against {few / 1e6:.1f} MB for a few rows")
    print(f"  the difference is {(whole - few) / size:.2%} of the sources' {size / 1e6:,.0f} MB")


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
