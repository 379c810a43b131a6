"""What it takes to measure two model folders alike."""

from collections.abc import Sequence

from shardwise.artifacts import Artifact
from shardwise.components.evaluate.decision import Decision
from shardwise.components.evaluate.held_out import HeldOut, ScoredShard
from shardwise.components.evaluate.judging import Judging
from shardwise.components.evaluate.measuring import Yardstick
from shardwise.components.predict.folder import ModelSpec
from shardwise.components.predict.needs import needs_of
from shardwise.errors import listing


def why_not_comparable(one: ModelSpec, other: ModelSpec) -> str | None:
    if (one.target.task, one.target.classes) == (other.target.task, other.target.classes):
        return None
    return f"one is {_aim(one)}, and the other {_aim(other)}"


def differing_labels(one: ModelSpec, other: ModelSpec) -> str | None:
    rules = _label_rule(one), _label_rule(other)
    return None if rules[0] == rules[1] else "one predicts {}, and the other {}".format(*rules)


def as_held_out(scores: Sequence[Artifact], spec: ModelSpec, judging: Judging) -> HeldOut:
    """The scores are calibrated already."""
    shards = tuple(ScoredShard(shard=each, scores=each, quantiles=()) for each in scores)
    return HeldOut(shards=shards, baseline=judging.baseline, decision=Decision(threshold=spec.decision.threshold))


def suited(judging: Judging, first: ModelSpec, spec: ModelSpec) -> Yardstick:
    """Return the first model's yardstick, less the metrics of quantiles that this one does not predict."""
    yardstick = judging.yardstick
    if spec.quantiles == first.quantiles:
        return yardstick
    names = tuple(name for name in yardstick.names if not name.startswith(("pinball", "coverage")))
    return yardstick.model_copy(update={"names": names})


def _label_rule(spec: ModelSpec) -> str:
    steps = needs_of(spec, [spec.target.label], ()).transforms.derive
    rule = ", ".join(f"{name} = {' '.join(expression.split())}" for name, expression in steps)
    return f"{spec.target.label!r} ({rule})" if rule else repr(spec.target.label)


def _aim(spec: ModelSpec) -> str:
    task, classes = spec.target.task, spec.target.classes
    if task == "binary":
        return f"binary, for {classes[1]!r} against {classes[0]!r}"
    return f"{task}, of {listing(map(repr, classes), 10)}" if classes else task
