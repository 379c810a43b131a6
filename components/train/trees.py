"""Join the trees of several stretches of boosting into one model, in LightGBM's text format."""

import re
from collections.abc import Sequence

from shardwise.artifacts import Artifact, Store
from shardwise.components.train.history import Stretch
from shardwise.fingerprints import versioned
from shardwise.records import Record

_END = "end of trees"


class Trees(Record):
    artifact: Artifact
    first: int
    """How many rounds came before these."""


class Forest(Record):
    artifact: Artifact
    gain: list[float]
    """By column of the matrix."""


def trees_of(stretches: Sequence[Stretch]) -> list[Trees]:
    return [Trees(artifact=stretch.trees, first=stretch.first) for stretch in stretches]


def join_trees(store: Store, pieces: Sequence[Trees], rounds: int) -> str:
    trees: list[str] = []
    for piece in pieces:
        body, _, footer = store.read_text(piece.artifact).partition(f"\n{_END}\n")
        header, *grown = re.split(r"^Tree=\d+\n", body + "\n", flags=re.M)
        per_round = int(re.findall(r"^num_tree_per_iteration=(\d+)", header, flags=re.M)[0])
        trees[piece.first * per_round :] = grown
    # Without the index of sizes, LightGBM reads the trees one after another.
    header = re.sub(r"^tree_sizes=.*\n", "", header, flags=re.M)
    numbered = (f"Tree={number}\n{tree}" for number, tree in enumerate(trees[: rounds * per_round]))
    return f"{header}{''.join(numbered)}{_END}\n{footer}"


def with_bias(model: str, bias: float) -> str:
    """Add a constant to every prediction, as LightGBM does with its own starting score: in the first tree."""

    def shifted(line: re.Match[str]) -> str:
        return f"{line[1]}={' '.join(repr(float(value) + bias) for value in line[2].split())}"

    return re.sub(r"^(leaf_value|internal_value)=(.*)$", shifted, model, count=2, flags=re.M)


@versioned(1)
def assemble_model(store: Store, pieces: Sequence[Trees], rounds: int) -> Forest:
    import lightgbm as lgb

    booster = lgb.Booster(model_str=join_trees(store, pieces, rounds))
    return Forest(
        artifact=store.write_text(".txt", booster.model_to_string()),
        gain=booster.feature_importance("gain").tolist(),
    )
