"""Which files count as data, on a disk and in a bucket alike."""

import pytest

from shardwise import ShardwiseError
from shardwise.components.sources.files import locate
from shardwise.components.sources.remote import Remote
from shardwise.config.sections.ingest import IngestConfig

NAMES = ["t/a.csv", "t/old/b.csv", "t/_temporary/c.csv", "t/.hidden/d.csv", "t/_SUCCESS", "données [v1]/e.csv"]


@pytest.fixture(params=["disk", pytest.param("bucket", marks=pytest.mark.slow)])
def found(request, project):
    """Put the files in place, and return a function that lists a pattern's matches."""
    bucket = request.getfixturevalue("bucket") if request.param == "bucket" else None
    start = "s3://data/" if bucket else ""

    def matches(pattern, names=NAMES):
        for name in names:
            bucket.put_object(Bucket="data", Key=name, Body=b"x\n1\n") if bucket else project.write(name, "x\n1\n")
        sources = locate([start + pattern], project.folder, Remote(IngestConfig(files=("",))))
        return [source.name.removeprefix(start) for source in sources]

    return matches


def test_a_pattern_finds_the_data_and_nothing_that_lies_beside_it(found):
    assert found("t/*.csv") == ["t/a.csv"]
    assert found("t/**/*.csv") == found("t") == found("t/*") == ["t/a.csv", "t/old/b.csv"]
    assert found("t/_temporary/*.csv") == ["t/_temporary/c.csv"]
    assert found("données [v1]/*.csv") == ["données [v1]/e.csv"]


@pytest.mark.parametrize("pattern", ["l*", "lake/*/*.csv", "lake/day=1"])
def test_a_delta_tables_files_are_not_read_without_its_log(found, pattern):
    with pytest.raises(ShardwiseError, match=r"lake is a Delta table \(it has _delta_log\)"):
        found(pattern, ["lake/day=1/a.csv", "lake/_delta_log/0.json"])
