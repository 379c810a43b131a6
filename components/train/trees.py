"""Join the trees of several stretches of boosting into one model, in LightGBM's text format."""

import re
from collections.abc import Sequence
from typing import NamedTuple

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


class ModelText(NamedTuple):
    header: str
    trees: list[str]
    footer: str

    @classmethod
    def parse(cls, text: str) -> "ModelText":
        body, _, footer = text.partition(f"\n{_END}\n")
        header, *trees = re.split(r"^Tree=\d+\n", body + "\n", flags=re.M)
        return cls(header, trees, footer)

    @property
    def trees_a_round(self) -> int:
        return int(re.findall(r"^num_tree_per_iteration=(\d+)", self.header, flags=re.M)[0])

    def spell(self) -> str:
        # Without the index of sizes, LightGBM reads the trees one after another.
        header = re.sub(r"^tree_sizes=.*\n", "", self.header, flags=re.M)
        numbered = (f"Tree={number}\n{tree}" for number, tree in enumerate(self.trees))
        return f"{header}{''.join(numbered)}{_END}\n{self.footer}"


def join_trees(store: Store, pieces: Sequence[Trees], rounds: int) -> str:
    trees: list[str] = []
    for piece in pieces:
        model = ModelText.parse(store.read_text(piece.artifact))
        trees[piece.first * model.trees_a_round :] = model.trees
    return model._replace(trees=trees[: rounds * model.trees_a_round]).spell()


def with_bias(model: str, bias: float) -> str:
    """Add a constant to every prediction, as LightGBM does with its own starting score: in the first tree."""

    def shifted(line: re.Match[str]) -> str:
        return f"{line[1]}={' '.join(repr(float(value) + bias) for value in line[2].split())}"

    return re.sub(r"^(leaf_value|internal_value)=(.*)$", shifted, model, count=2, flags=re.M)


@versioned(1)
def assemble_model(store: Store, pieces: Sequence[Trees], rounds: int) -> Forest:
    return store_forest(store, join_trees(store, pieces, rounds))


def store_forest(store: Store, text: str) -> Forest:
    import lightgbm as lgb

    booster = lgb.Booster(model_str=text)
    return Forest(
        artifact=store.write_text(".txt", booster.model_to_string()),
        gain=booster.feature_importance("gain").tolist(),
    )
