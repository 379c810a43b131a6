"""Artifacts in a bucket or a shared folder, and runs that move from one workspace to another."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest

import shardwise
from shardwise import ShardwiseError, artifacts, copies
from shardwise.artifacts import DamagedArtifact, Store
from shardwise.bucket import BucketStore
from shardwise.flows.workspace import Workspace
from tests.support.dask_cluster import Cluster, assert_alike_within_noise
from tests.support.project import customers, fresh, scores
from tests.support.servers import free_port

pytestmark = [pytest.mark.cluster, pytest.mark.slow]

LONG = {"rounds": 10**6, "early_stopping": 0, "checkpoint_seconds": 0.3, "params": {"learning_rate": 0.01}}


@pytest.fixture
def shared(project, postgres, bucket, monkeypatch):
    """The data, the artifacts and the database are all on servers."""
    monkeypatch.setenv("SHARDWISE_DATABASE_URL", postgres.new_database())
    monkeypatch.setenv("SHARDWISE_ARTIFACTS_URL", "s3://data/our/artifacts")
    bucket.upload_file(project.write("data.csv", customers()), "data", "data.csv")
    return {"ingest": {"files": "s3://data/data.csv"}, "shard": {"size": "60KB"}}


def keys(bucket, suffix=""):
    return [each["Key"] for each in bucket.list_objects_v2(Bucket="data")["Contents"] if each["Key"].endswith(suffix)]


def test_a_run_is_resumed_from_another_folder_with_only_postgres_and_s3_in_common(project, shared, monkeypatch):
    with Cluster(project.folder / "dask") as cluster:
        project.configure("first/job.yaml", train=LONG, resources=cluster.resources(), **shared)
        process = project.start("run", "job.yaml", cwd="first")
        project.wait_until(lambda status: status.training.checkpointed_round, process)
        project.kill(process)
        reached = shardwise.status().training.checkpointed_round
        shutil.rmtree("first")

        Path("second").mkdir()
        monkeypatch.chdir("second")
        status = shardwise.restart(overrides={"train.rounds": reached + 10})
    assert (status.run, status.state, status.training.resumed_from_round) == (1, "completed", reached)
    assert [name for name, count in fresh(status).items() if count] == ["train"]
    assert Path(status.model).is_relative_to(Path.cwd())
    assert not [path for path in Path(".shardwise").rglob("*") if path.is_file() and "models" not in path.parts]
    unbroken = project.inline(train=LONG | {"rounds": reached + 10}, **shared)
    assert_alike_within_noise(status.metrics["test"], unbroken.metrics)


def test_any_workspace_gets_the_run_s_current_model_and_never_an_older_one(project, shared, monkeypatch):
    def enter(name):
        project.configure(f"{name}/job.yaml", **shared)
        monkeypatch.chdir(project.folder / name)

    enter("first")
    shardwise.run("job.yaml", to="shard")
    enter("second")
    status = shardwise.run("job.yaml")
    assert (status.run, fresh(status)["ingest"]) == (1, 0)
    older = scores(1)

    enter("first")
    np.testing.assert_array_equal(scores(1), older)
    shardwise.restart(1, overrides={"train.rounds": 3})
    newer = scores(1)
    project.cli("gc", "--keep", 0)
    enter("second")
    assert shardwise.status(1).model is None
    np.testing.assert_array_equal(scores(1), newer)
    assert not np.allclose(older, newer)


def test_a_release_on_dask_meets_the_model_of_another_workspace(project, shared, monkeypatch):
    setup = {"ingest": {"files": "s3://data/data.csv"}, "release": {"beat": True}}
    project.configure(train={"rounds": 2}, **setup)
    shardwise.run("job.yaml")
    monkeypatch.setenv("SHARDWISE_WORKSPACE", "elsewhere")
    with Cluster(project.folder / "dask") as cluster:
        project.configure(resources=cluster.resources(), **setup)
        status = shardwise.run("job.yaml")
    assert f"on the {status.rows.test} of {status.rows.test} test rows" in status.release.reason
    assert [(each["run"], len(each["history"])) for each in project.json("models")] == [(2, 2)]


def test_damage_in_the_bucket_is_found_and_mended_and_gc_spares_what_is_not_ours(project, shared, bucket):
    project.configure(**shared)
    shardwise.run("job.yaml", to="shard")
    gone, altered, *_ = keys(bucket, ".arrow")
    bucket.delete_object(Bucket="data", Key=gone)
    size = bucket.head_object(Bucket="data", Key=altered)["ContentLength"]
    bucket.put_object(Bucket="data", Key=altered, Body=bytes(size))
    assert len(project.json("verify", status=1)["damaged"]) == 2
    assert fresh(shardwise.run("job.yaml", to="shard"))["ingest"] == 2
    project.cli("export", "-o", "rows.csv")
    assert len(Path("rows.csv").read_text().splitlines()) == 3_001

    notes = gone.partition("/v1/")[0] + "/v1/notes.txt"
    bucket.put_object(Bucket="data", Key=notes, Body=b"mine")
    assert project.json("gc", "--keep", 0)["files"] > 2
    assert keys(bucket) == ["data.csv", notes]


def test_copies_of_rows_stay_within_their_limit_and_come_back_when_read(project, bucket, monkeypatch):
    monkeypatch.setattr(copies, "MOST_BYTES", 250)
    store = BucketStore.at("s3://data", project.folder)
    small = store.write_text(".parquet", "p" * 100)
    written = [store.write_text(".arrow", str(number) * 100) for number in range(8)]
    assert len(list(store.root.rglob("*.arrow"))) == 3
    assert store.path(small).exists()
    assert [store.read_text(artifact)[0] for artifact in written] == list("01234567")
    store.discard(written[0])
    assert [store.has(artifact) for artifact in written[:2]] == [False, True]
    with pytest.raises(DamagedArtifact, match="is missing"):
        store.fetch(written[0])


def test_a_bad_copy_is_fetched_again_and_a_good_one_is_checked_once(project, bucket, monkeypatch):
    store, checked = BucketStore.at("s3://data", project.folder), []
    artifact = store.write_text(".txt", "whole")
    store.path(artifact).write_text("rotten")
    assert store.read_text(artifact) == "whole"
    monkeypatch.setattr(artifacts, "checksum_file", checked.append)
    assert (store.read_text(artifact), checked) == ("whole", [])
    bucket.delete_object(Bucket="data", Key=keys(bucket)[0])
    assert not store.is_intact(artifact)


def test_two_databases_may_be_given_one_place_for_artifacts(project, monkeypatch):
    monkeypatch.setenv("SHARDWISE_ARTIFACTS_URL", "team")
    project.configure()
    for workspace in ("mine", "yours"):
        monkeypatch.setenv("SHARDWISE_WORKSPACE", workspace)
        shardwise.run("job.yaml", to="shard")
    assert project.json("gc", "--keep", 0)["files"]
    monkeypatch.setenv("SHARDWISE_WORKSPACE", "mine")
    assert project.json("verify")["damaged"] == []


def test_a_shared_folder_may_be_on_another_filesystem(project):
    if not Path("/dev/shm").is_dir() or Path("/dev/shm").stat().st_dev == project.folder.stat().st_dev:
        pytest.skip("there is no second filesystem")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        store = Store(Path(folder), project.folder / "scratch")
        artifact = store.write_text(".txt", "whole")
        assert (store.read_text(artifact), [found for found, _ in store.inventory()]) == ("whole", [artifact])
    assert not list(store.scratch.iterdir())


@pytest.mark.usefixtures("bucket")
@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("s3://absent/x", "s3://absent/x/.* cannot be used.*NoSuchBucket"),
        ("s3://me:s3cret@data/x", "must be a folder, or look like"),
        ("gs://data/x", "must be a folder, or look like"),
        ("s3://data/away", "cannot be used: Could not connect"),
    ],
)
def test_a_wrong_artifacts_address_is_refused_before_there_is_a_run(project, monkeypatch, url, words):
    monkeypatch.setenv("SHARDWISE_ARTIFACTS_URL", url)
    if url.endswith("away"):
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
    project.configure()
    with pytest.raises(ShardwiseError, match=words) as error:
        shardwise.run("job.yaml")
    assert "s3cret" not in str(error.value)
    assert project.json("runs") == []


def test_a_folder_may_be_given_as_a_path_or_a_file_url(project, monkeypatch):
    for url in ("a b", (project.folder / "a b").as_uri()):
        monkeypatch.setenv("SHARDWISE_ARTIFACTS_URL", url)
        with Workspace.current() as workspace:
            assert workspace.store().root.parent == project.folder / "a b"
