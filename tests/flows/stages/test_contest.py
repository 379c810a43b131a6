"""Two models meet on the test rows that neither trained on."""

import numpy as np
import pytest

from shardwise.components.predict.folder import read_spec, store_folder
from shardwise.flows.stages.contest import CannotJudge, Contestant, contest
from shardwise.flows.stages.outputs import TrainOutput
from tests.support.project import TASKS, customers, linear, scores


def meet(job, earlier):
    def contestant(of):
        for shard in of.output(TrainOutput).shards:  # Each inline job has a store of its own.
            for artifact in (shard.shard, shard.assignment):
                job.store.write(
                    artifact.suffix, lambda draft, a=artifact: draft.write_bytes(of.store.fetch(a).read_bytes())
                )
        return Contestant(read_spec(of.model), store_folder(job.store, of.model), of.output(TrainOutput).shards)

    own = contestant(job)
    return contest(job, own, contestant(earlier), own.spec.judging)


def unseen(job, earlier, key):
    now, before = job.exported.to_pandas(), earlier.exported.to_pandas()
    return now[(now["_split"] == "test") & ~now[key].isin(before[before["_split"] != "test"][key])]


def mae(job, rows):
    return np.abs(scores(job.model, rows)[:, 0] - rows["y"]).mean()


def fit(project, frame, **sections):
    return project.fit(frame.to_csv(index=False), **sections)


@pytest.mark.parametrize("task", ["binary", "multiclass", "ranking"])
def test_on_the_same_split_both_get_their_own_test_metrics(project, task):
    earlier, job = project.inline(task=task, train={"rounds": 3}), project.inline(task=task)
    assert [each.metrics for each in meet(job, earlier)] == [pytest.approx(job.metrics), pytest.approx(earlier.metrics)]


@pytest.mark.parametrize("rows", [slice(0, 4_000), slice(700, 4_000), slice(None, None, -1)], ids=str)
def test_rows_that_the_earlier_model_trained_on_are_left_out_wherever_they_now_are(project, rows):
    frame = linear().to_pandas()
    earlier, job = fit(project, frame[:3_000]), fit(project, frame[rows], split={"seed": 1})
    own, other = meet(job, earlier)
    expected = unseen(job, earlier, "a")
    assert own.rows == len(expected) < job.rows.test / 2
    assert (own.metrics["mae"], other.metrics["mae"]) == pytest.approx((mae(job, expected), mae(earlier, expected)))


def test_new_rows_that_merely_look_like_old_ones_count(project):
    frame = linear().to_pandas().round({"a": 0, "b": 0})
    earlier, job = fit(project, frame[:2_000]), fit(project, frame)
    assert meet(job, earlier)[0].rows > 0.95 * job.rows.test


def test_no_row_slips_through_by_another_group_another_type_or_another_file(project):
    frame, columns = (
        linear(user=np.arange(4_000) // 2, code=np.arange(4_000) % 7).to_pandas(),
        {"label": "y", "group": "user"},
    )
    earlier = fit(project, frame[:3_000], columns=columns)
    changed = frame.assign(user=frame["user"] + 10_000)
    jobs = [
        fit(project, changed, columns=columns, ingest={"files": "d.csv", "types": types})
        for types in ({}, {"code": "text"})
    ]
    project.write("e.csv", changed[1_000:].to_csv(index=False))
    jobs.append(fit(project, frame[:3_000], columns=columns, ingest={"files": ["d.csv", "e.csv"]}))
    assert [meet(job, earlier)[0].rows for job in jobs] == [len(unseen(job, earlier, "a")) for job in jobs]


def test_groups_that_the_earlier_model_trained_on_are_left_out(project):
    columns = TASKS["binary"] | {"features": ["age", "spend", "importance"]}
    earlier = project.inline(columns=columns)
    project.write("data.csv", customers(6_000, seed=1))
    job = project.inline(columns=columns, split={"seed": 1})
    assert meet(job, earlier)[0].rows == len(unseen(job, earlier, "customer")) < job.rows.test


def test_a_query_is_judged_whole_though_some_of_its_rows_look_known(project):
    project.write("a.csv", customers())
    earlier = project.inline(task="ranking", ingest={"files": "a.csv"})
    project.write("b.csv", customers(seed=1).to_pandas().eval("visit = visit + 1000").to_csv(index=False))
    job = project.inline(task="ranking", ingest={"files": "?.csv"})
    assert meet(job, earlier)[0].rows == job.rows.test


def test_the_earlier_model_applies_its_own_transforms(project):
    frame, columns = linear().to_pandas(), {"label": "y", "features": ["c"]}
    earlier, job = (fit(project, frame, transform={"derive": {"c": c}}, columns=columns) for c in ("a", "-2 * a - b"))
    assert [each.metrics for each in meet(job, earlier)] == [pytest.approx(job.metrics), pytest.approx(earlier.metrics)]


def test_it_declines_where_it_cannot_judge(project):
    frame = linear(1_000).to_pandas()
    earlier = fit(project, frame)
    project.write("hook.py", "def same(table): return table")
    obstacles = {
        "of the 1?\\d\\d test rows are new to it": fit(project, frame, split={"seed": 1}),
        "have replaced 'a'": fit(project, frame, transform={"derive": {"a": "a * 2"}}),
        "do not both have the column 'b'": fit(project, frame.drop(columns="b")),
        r"one predicts 'y' \(y = y / 100\), and the other 'y'": fit(
            project, frame, transform={"derive": {"y": "y / 100"}}
        ),
        "a hook may have changed": fit(project, frame, transform={"python": "hook.py:same"}),
        "predict different things": fit(project, frame.eval("y = y > 0")),
        "a value in 'b' that is not a number": fit(project, frame.assign(b="high")),
    }
    for why, job in obstacles.items():
        with pytest.raises(CannotJudge, match=why):
            meet(job, earlier)
