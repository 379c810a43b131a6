"""A Delta table gives the rows that its own library gives."""

import json
import os
import sys

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

import shardwise
from tests.support.project import customers, fresh


def in_order(table, names):
    return table.select(names).sort_by([(name, "ascending") for name in names]).to_pylist()


def assert_same_rows(job, table):
    expected = pa.table(table.scan())
    assert in_order(job.table, expected.column_names) == in_order(
        pa.Table.from_pylist(expected.to_pylist()), expected.column_names
    )


def edit_table(address, **options):
    rows = pa.table({"n": range(8), "shop": ["007", "a b/c", None, "é=%41"] * 2, "year": [2023] * 4 + [2024] * 4})
    write_deltalake(address, rows, partition_by=["shop", "year"], **options)
    DeltaTable(address, **options).delete("n in (1, 6)")
    write_deltalake(address, rows.slice(3, 2), mode="append", **options)
    return DeltaTable(address, **options)


def test_deleted_rows_are_gone_and_partitions_keep_their_values_in_any_version(project):
    table = edit_table("lake")
    assert_same_rows(project.read("lake"), table)
    assert_same_rows(project.read("lake/", version=0), DeltaTable("lake", version=0))
    with pytest.raises(shardwise.ShardwiseError, match=r"no version 9.\nThe latest is `ingest.version: 2`"):
        project.read("lake", version=9)
    table.vacuum(retention_hours=0, dry_run=False, enforce_retention_duration=False)
    with pytest.raises(shardwise.ShardwiseError, match=r"Version 0 .* needs files that have been removed"):
        project.read("lake", version=0)


def test_a_partition_of_text_stays_text_whatever_it_looks_like(project):
    codes = ["1.10", "1.1", "NA", "2", None]
    write_deltalake("lake", pa.table({"n": range(5), "code": codes}), partition_by="code")
    assert project.read("lake").table.sort_by("n")["code"].to_pylist() == codes


def test_on_s3(project, bucket):
    options = {
        name: value
        for name, value in os.environ.items()
        if name.startswith(("AWS_ENDPOINT", "AWS_ACCESS", "AWS_SECRET"))
    }
    table = edit_table(
        "s3://data/lake", storage_options=options | {"AWS_ALLOW_HTTP": "true", "AWS_REGION": "us-east-1"}
    )
    assert_same_rows(project.read("s3://data/lake"), table)


def test_it_gives_the_table_and_the_split_of_a_csv(project):
    write_deltalake("lake", customers(), partition_by="city")
    text, lake = (project.inline("split", **setup).exported for setup in ({}, {"ingest": {"files": "lake"}}))
    names = [*customers().column_names, "_split"]
    assert in_order(lake, names) == in_order(text, names)


@pytest.mark.parametrize("feature", ["deletionVectors", "columnMapping"])
def test_a_feature_that_changes_what_the_files_mean_is_refused_by_name(project, feature):
    settings = {
        "deletionVectors": {"delta.enableDeletionVectors": "true"},
        "columnMapping": {"delta.columnMapping.mode": "name"},
    }
    write_deltalake("lake", pa.table({"n": [1, 2]}), configuration=settings[feature])
    with pytest.raises(shardwise.ShardwiseError, match=f"has the feature .*{feature}"):
        project.read("lake")


def test_without_its_extra_it_says_what_to_install(project, monkeypatch):
    project.write("lake/_delta_log/0.json", json.dumps({}))
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(shardwise.ShardwiseError, match="`delta` extra"):
        project.read("lake")


@pytest.mark.slow
def test_a_run_keeps_to_its_version_and_the_next_reads_only_new_files(project):
    write_deltalake("lake", customers(), partition_by="city")
    project.configure(ingest={"files": "lake"})
    shardwise.run("job.yaml", to="ingest")
    DeltaTable("lake").delete("city = 'York' AND age > 50")
    write_deltalake("lake", customers(seed=1)[:1], mode="append")
    assert (shardwise.run("job.yaml").rows.read, fresh(shardwise.status())["ingest"]) == (3_000, 0)
    assert "Reading version 0 of lake, as when the run began" in project.cli("logs").stdout
    assert "up to date" in project.cli("restart").stderr

    status = shardwise.run("job.yaml")
    assert (status.run, status.rows.read, fresh(status)["ingest"]) == (2, len(pa.table(DeltaTable("lake").scan())), 2)
    project.cli("predict", "2", "lake", "-o", "scores.csv", "--set=ingest.version=0")
    assert len((project.folder / "scores.csv").read_text().splitlines()) == 3_001
