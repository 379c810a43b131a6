"""Ingest from PostgreSQL, beside `pandas.read_sql`.

    python benchmarks/database.py URL DATA

URL is a database in which the table `clicks` may be replaced, and DATA is a click log's folder, as for clicks.py.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import psycopg
from harness import describe, measure, ratio, shardwise

COLUMNS = {"label": "int"} | {f"i{n}": "int" for n in range(1, 14)} | {f"c{n}": "text" for n in range(1, 27)}
QUERY = "SELECT * FROM clicks"
PANDAS_SCRIPT = """
import sys, pandas, sqlalchemy
print(len(pandas.read_sql(sys.argv[2], sqlalchemy.create_engine(sys.argv[1].replace(":", "+psycopg:", 1)))))
"""


def load(url: str, files: list[Path]) -> None:
    columns = ", ".join(map(" ".join, COLUMNS.items()))
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("DROP TABLE IF EXISTS clicks")
        connection.execute(f"CREATE UNLOGGED TABLE clicks (id bigserial PRIMARY KEY, {columns})")
        with connection.cursor().copy(f"COPY clicks ({', '.join(COLUMNS)}) FROM STDIN WITH NULL ''") as copy:
            for file in files:
                copy.write(file.read_bytes())
        connection.execute("VACUUM ANALYZE clicks")


def main(url: str, data: str) -> None:
    load(url, sorted(Path(data).glob("*.tsv"))[:2])
    config = {"ingest": {"sql": {"url": url, "query": QUERY, "partition_by": "id"}}, "columns": {"label": "label"}}
    script = [sys.executable, "-c", PANDAS_SCRIPT, url, QUERY]
    with TemporaryDirectory() as folder:
        pairs = [(shardwise(Path(folder), config, "run", "--to=ingest"), measure(script)) for _ in range(3)]
    ours, theirs = zip(*pairs, strict=True)
    print(f"{ours[0].output['rows']['read']:,} rows: {describe(ours)}; pandas: {describe(theirs)}")
    print(f"  time {ratio(ours, theirs)}, memory {ratio(ours, theirs, 'peak_bytes')}")
    print(f"  the stage alone: {', '.join(str(run.output['stages'][0]['seconds']) for run in ours)} s")


if __name__ == "__main__":
    main(*sys.argv[1:])
