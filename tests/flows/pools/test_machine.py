import pytest

from shardwise.flows.pools.machine import cores_in_group, free_in_group


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "150000 100000"}, 2),
        ({"cpu.max": "max 100000"}, None),
        ({"cpu.cfs_quota_us": "100000", "cpu.cfs_period_us": "100000"}, 1),
        ({"cpu.cfs_quota_us": "-1", "cpu.cfs_period_us": "100000"}, None),
    ],
)
def test_a_container_s_quota_is_read_in_either_layout(project, files, cores):
    for name, content in files.items():
        project.write(name, content + "\n")
    assert cores_in_group(project.folder) == cores


@pytest.mark.parametrize(
    ("files", "free"),
    [
        ({"memory.max": "1000", "memory.stat": "anon 300\nfile 600"}, 700),
        ({"memory.limit_in_bytes": "1000", "memory.stat": "total_rss 100"}, 900),
        ({"memory.max": "max", "memory.stat": "anon 300"}, float("inf")),
    ],
)
def test_a_container_s_limit_counts(project, files, free):
    for name, content in files.items():
        project.write(name, content + "\n")
    assert free_in_group(project.folder) == free
