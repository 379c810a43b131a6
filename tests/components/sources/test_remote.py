"""Remote sources survive bad networks, fetch each byte once, and keep their secrets."""

import gzip
import threading
import time
from email.utils import formatdate

import httpx
import pytest

import shardwise
from shardwise import ShardwiseError
from shardwise.components.sources.download import CHUNK_BYTES
from shardwise.components.sources.remote import Remote
from shardwise.config.sections.ingest import IngestConfig
from tests.support.project import customers, found_below, fresh, wait_for
from tests.support.servers import MoodyServer

QUICK = {"attempts": 3, "wait_seconds": 0.01, "timeout_seconds": 1}


@pytest.fixture
def server(project):
    server = MoodyServer(project.write("local.csv", customers()).read_bytes())
    yield server
    server.released.set()
    server.go_away()


def test_cuts_stalls_and_throttling_cost_no_byte(project, server):
    server.moods = [("cut", 9_000), 503, ("stall", 20_000), 429, ("cut", 1), ("cut", 7), 500, ("cut", 50_000)]
    job = project.read(server.url, retry=QUICK)
    assert job.cells == project.read("local.csv").cells
    assert server.sent == len(server.body)
    causes = ["connection failed", "HTTP 503", "no answer for 1 s at byte 29,000", "HTTP 429"]
    assert all(cause in line for cause, line in zip(causes, job.retries, strict=False))
    assert server.requests[4][0] - server.requests[3][0] >= 1  # Retry-After


@pytest.mark.parametrize("lacks", ["honours_range", "has_etag", "knows_head"])
def test_a_plain_server_gives_the_same_rows(project, server, lacks):
    setattr(server, lacks, False)
    server.moods = [None] * (lacks == "knows_head") + [("cut", 9_000), ("cut", 30_000)]
    assert project.read(server.url, retry=QUICK).cells == project.read("local.csv").cells


def test_a_server_that_goes_away_for_a_while_is_waited_for(project, server):
    def leave():
        server.go_away()
        threading.Timer(1, server.come_back).start()
        return "cut", 9_000

    server.moods = [leave]
    job = project.read(server.url, retry={"wait_seconds": 0.1})
    assert (len(job.table), server.sent) == (3_000, len(server.body))
    assert any("refused" in line for line in job.retries)


@pytest.mark.parametrize("has_etag", [True, False])
def test_a_swapped_file_is_never_mixed_with_its_old_self(project, server, has_etag):
    server.has_etag = has_etag
    server.moods = [("cut", 9_000), lambda: setattr(server, "body", server.body.replace(b"York", b"Rome"))]
    with pytest.raises(ShardwiseError, match="changed while it was being read"):
        project.read(server.url, retry=QUICK)


def test_the_time_of_the_answer_is_not_taken_for_the_file_s_version(project, server):
    def answer_a_second_later():
        time.sleep(1)
        server.headers["Last-Modified"] = formatdate(usegmt=True)

    server.has_etag, server.moods = False, [answer_a_second_later]
    server.headers["Last-Modified"] = formatdate(usegmt=True)
    assert project.read(server.url, retry=QUICK).cells == project.read("local.csv").cells
    server.headers["Last-Modified"] = formatdate(time.time() - 60, usegmt=True)
    assert stamp_of(server.url) is not None


def test_a_file_that_was_written_just_now_does_not_change_by_ageing(project, server):
    def let_it_age():
        server.headers["Last-Modified"] = formatdate(time.time() - 60, usegmt=True)

    server.has_etag, server.moods = False, [let_it_age]
    server.headers = {"ETag": 'W/"1"', "Last-Modified": formatdate(usegmt=True)}
    assert project.read(server.url, retry=QUICK).cells == project.read("local.csv").cells


def stamp_of(url):
    [source] = Remote(IngestConfig(files=url)).locate(url)
    return source.stamp


@pytest.mark.parametrize("query", ["day={}&sig=a", "st={}", "policy={}&token=a", "page_token={}", "nextToken={}"])
def test_another_query_is_another_source(server, query):
    assert stamp_of(f"{server.url}?{query.format(1)}") != stamp_of(f"{server.url}?{query.format(2)}")


@pytest.mark.parametrize(
    "query", ["st={0}&se={0}&sig={0}", "Expires={0}&Signature={0}", "X-Amz-Date={0}", "token={0}", "sessionToken={0}"]
)
def test_a_new_signature_is_no_change(server, query):
    assert stamp_of(f"{server.url}?{query.format(1)}") == stamp_of(f"{server.url}?{query.format(2)}")


@pytest.mark.parametrize("status", [401, 403, 404])
def test_a_refusal_is_not_retried(project, server, status):
    server.moods = [status] * 5
    with pytest.raises(ShardwiseError, match=f"HTTP {status}"):
        project.read(server.url, retry=QUICK)
    assert len(server.requests) == 1


def test_endless_redirects_are_named(project, server):
    server.head_status, server.moods = 302, [302] * 50
    with pytest.raises(ShardwiseError, match=r"(?s)HTTP 302.*redirected 20 times"):
        project.read(server.url, retry=QUICK)


def test_an_object_that_cannot_be_read_gets_advice_that_suits_s3(project, bucket):
    bucket.put_object(Bucket="data", Key="a.csv", Body=b"a,b\n1,2\n", StorageClass="GLACIER")
    with pytest.raises(ShardwiseError, match=r"(?s)HTTP 403.*AWS credentials.*Glacier"):
        project.read("s3://data/a.csv")


def test_a_failed_download_keeps_its_cause_its_bytes_and_its_secrets(project, server, monkeypatch):
    monkeypatch.setenv("TOKEN", "s3cret-variable")
    url = server.url.replace("//", "//me:s3cret-password@") + "?signature=s3cret-query"
    headers = {"X-Token": "Bearer ${TOKEN}", "X-Key": "s3cret-header"}
    config = project.configure(ingest={"files": url, "headers": headers, "retry": QUICK})
    server.moods = [("cut", 50_000), 503, 503, 503]
    failed = project.cli("run", "job.yaml", status=1)
    assert "gave up at byte 50,000 after 3 tries: HTTP 503" in failed.stderr

    text = config.read_text()
    config.unlink()
    with pytest.raises(ShardwiseError, match=r"ingest\.files held a secret"):
        shardwise.restart()
    config.write_text(text)
    status = shardwise.restart()
    assert (status.rows.read, server.sent) == (3_000, len(server.body))
    assert shardwise.run("job.yaml") == status
    assert server.sent == len(server.body)

    _, path, sent_headers = server.requests[-1]
    assert (path, sent_headers["X-Token"]) == ("/data.csv?signature=s3cret-query", "Bearer s3cret-variable")
    assert [line["kind"] for line in project.json("logs")].count("retry") == 3
    assert "s3cret" not in failed.stdout + failed.stderr
    assert not [p for p in (project.folder / ".shardwise").rglob("*") if p.is_file() and b"s3cret" in p.read_bytes()]


def test_a_query_that_init_has_left_out_must_be_put_back(project, server):
    said = project.cli("init", f"{server.url}?day=s3cret", "--label", "left")
    assert "Next: fill in what is <removed>, then shardwise run" in said.stdout
    assert "s3cret" not in said.stdout + (project.folder / "shardwise.yaml").read_text()
    server.requests.clear()
    server.heads = 0
    refused = project.cli("run", "shardwise.yaml", status=2)
    assert "ingest.files: has <removed> for what may be a secret. Put it back" in refused.stderr
    assert (server.requests, server.heads) == ([], 0)


def test_after_a_kill_at_most_one_chunk_is_fetched_again_even_by_another_run(project, server):
    server.body = project.write("local.csv", customers(200_000)).read_bytes()
    server.moods = [("stall", 10_000_000)]
    project.configure(ingest={"files": server.url})
    process = project.start("run", "job.yaml", "--to", "ingest")

    def synced_bytes():
        return sum(int(mark.read_text()) for mark in found_below(project.folder, "[0-9a-f]*.synced"))

    wait_for(lambda: synced_bytes() >= 2 * CHUNK_BYTES)
    project.kill(process)
    status = shardwise.run("job.yaml", overrides={"split.seed": 1}, to="ingest")
    assert (status.run, status.rows.read) == (2, 200_000)
    assert len(server.body) <= server.sent <= len(server.body) + CHUNK_BYTES


def test_s3_objects_are_listed_read_and_read_again_when_changed(project, bucket):
    for day in (1, 2):
        bucket.upload_file(project.write(f"d/day {day}.csv", customers(seed=day)), "data", f"d/day {day}.csv")
    bucket.put_object(Bucket="data", Key="d/_SUCCESS", Body=b"")
    for pattern in ("s3://data/d", "s3://data/d/day ?.csv"):
        job = project.read(pattern)
        assert job.cells == project.read("d").cells
        assert job.table["_file"][0].as_py() == "s3://data/d/day 1.csv"
    for pattern, message in {"s3://data/e/*": "No object matches", "s3://other/d": "HTTP 404 NoSuchBucket"}.items():
        with pytest.raises(ShardwiseError, match=message):
            project.read(pattern)

    project.configure(ingest={"files": "s3://data/d/"})
    shardwise.run("job.yaml", to="ingest")
    bucket.upload_file(project.write("new.csv", customers(100)), "data", "d/day 2.csv")
    status = shardwise.run("job.yaml", to="ingest")
    assert (status.rows.read, fresh(status)["ingest"]) == (3_100, 1)


def test_an_empty_object_that_marks_a_folder_does_not_hide_it(project, bucket):
    bucket.put_object(Bucket="data", Key="d", Body=b"")
    bucket.put_object(Bucket="data", Key="d/a.csv", Body=b"a,b\n1,2\n")
    assert project.read("s3://data/d").cells == {"a": [1], "b": [2]}


def test_an_s3_download_resumes_and_notices_a_new_version(project, bucket):
    body = bytes(range(256)) * 4_000
    bucket.put_object(Bucket="data", Key="a.csv", Body=body)
    remote = Remote(IngestConfig(files="s3://data/a.csv"))
    [source] = remote.locate("s3://data/a.csv")
    start = remote.download(source, project.folder / "one", at_least=1_000)
    start.write_bytes(b"x" * 1_000)  # If these were fetched again, the mark would not survive.
    assert remote.download(source, project.folder / "one").read_bytes() == b"x" * 1_000 + body[1_000:]

    remote.download(source, project.folder / "two", at_least=1_000)
    bucket.put_object(Bucket="data", Key="a.csv", Body=body[::-1])
    with pytest.raises(ShardwiseError, match="changed while it was being read"):
        remote.download(source, project.folder / "two")


@pytest.mark.parametrize(
    ("status", "length"), [(None, 0), (None, 2_000), (None, 10**9), (401, None), (403, None), (500, None)]
)
def test_get_decides_whatever_head_says(project, server, status, length):
    server.head_status, server.head_length = status, length
    assert project.read(server.url, retry=QUICK).cells == project.read("local.csv").cells


def test_a_body_that_comes_compressed_is_unpacked(project, server, bucket):
    server.body, server.headers = gzip.compress(server.body), {"Content-Encoding": "gzip"}
    bucket.put_object(Bucket="data", Key="d.csv", Body=server.body, ContentEncoding="gzip")
    server.moods = [("cut", 9_000)]
    expected = project.read("local.csv").cells
    assert project.read(server.url, retry=QUICK).cells == project.read("s3://data/d.csv").cells == expected


@pytest.mark.parametrize("login", ["me:s3cret", "me:${WORD}"])
def test_no_library_logs_a_secret(project, server, caplog, monkeypatch, login):
    monkeypatch.setenv("WORD", "s3cret/with/slashes")
    server.moods = [503]
    with caplog.at_level("DEBUG"):
        job = project.read(server.url.replace("//", f"//{login}@") + "?key=s3cret", retry=QUICK)
        httpx.get(server.url + "?own=1")
    assert (len(job.table), "own=1" in caplog.text) == (3_000, True)
    assert "s3cret" not in caplog.text + str(job.retries)


@pytest.mark.parametrize("address", ["me:s3cret@127.0.0.1/d.csv", "http://me:s3/cret@127.0.0.1:1/d.csv"])
def test_a_mistyped_address_does_not_give_away_its_password(project, address):
    with pytest.raises(ShardwiseError) as failure:
        project.read(address, retry=QUICK)
    assert "cret" not in str(failure.value)


def test_a_misspelt_aws_profile_is_named(project, bucket, monkeypatch):
    monkeypatch.setenv("AWS_PROFILE", "typo")
    with pytest.raises(ShardwiseError, match=r"(?s)typo.*AWS_PROFILE"):
        project.read("s3://data/a.csv")
