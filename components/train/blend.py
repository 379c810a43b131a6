"""Join several models of the same features into one, whose raw score is the weighted sum of theirs."""

import re
from collections.abc import Sequence

import numpy as np

from shardwise.artifacts import Artifact, Store
from shardwise.components.train.trees import Forest, ModelText, store_forest
from shardwise.fingerprints import versioned
from shardwise.records import Record

MOST_BLEND_BYTES = 100_000_000
"""Of the trees as text. Only a blend's first member may pass it."""

_AVERAGED = "average_output\n"


class Joined(Record):
    forest: Forest
    steps: list[float]
    """For each model, how many nodes a training row passes on average. Scoring takes time in proportion."""


@versioned(1)
def join_models(store: Store, models: Sequence[Artifact], weights: Sequence[float]) -> Joined:
    text, steps = _join(store, models, weights)
    return Joined(forest=store_forest(store, text), steps=steps)


def _join(store: Store, models: Sequence[Artifact], weights: Sequence[float]) -> tuple[str, list[float]]:
    trees, steps = [], []
    for artifact, weight in zip(models, weights, strict=True):
        model = ModelText.parse(store.read_text(artifact))
        # A random forest averages its rounds, and the joined model adds up all trees.
        rounds_averaged = len(model.trees) / model.trees_a_round if _AVERAGED in model.header else 1
        trees += [_scaled(tree, weight / rounds_averaged) for tree in model.trees]
        steps.append(sum(map(_steps, model.trees)))
    return ModelText(model.header.replace(_AVERAGED, ""), trees, model.footer).spell(), steps


def _scaled(tree: str, factor: float) -> str:
    def scale(line: re.Match[str]) -> str:
        values = np.array(line[2].split(), float) * factor
        return f"{line[1]}={' '.join(map(repr, values.tolist()))}"

    return re.sub(r"^(leaf_value|internal_value|split_gain)=(.*)$", scale, tree, flags=re.M)


def _steps(tree: str) -> float:
    rows_by_node = [
        int(rows) for line in re.findall(r"^internal_count=(.*)$", tree, flags=re.M) for rows in line.split()
    ]
    return 1 + (sum(rows_by_node) / rows_by_node[0] if any(rows_by_node) else 0)
