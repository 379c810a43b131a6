"""Judge one model or two on labelled rows, which are taken as the first one's run took its own."""

from collections.abc import Iterator, Sequence
from functools import reduce

import numpy as np
import pyarrow as pa

from shardwise.artifacts import Artifact, Store
from shardwise.components import sql
from shardwise.components.bad_rows import describe_bad_rows
from shardwise.components.evaluate.judging import Judging, beside, with_whole_queries
from shardwise.components.evaluate.measured import Measured
from shardwise.components.evaluate.measuring import measure_rows
from shardwise.components.predict.comparing import as_held_out, suited
from shardwise.components.predict.folder import ModelSpec
from shardwise.components.predict.scorer import Scorer
from shardwise.components.predict.trained import Trained
from shardwise.components.tables import Vector, read_table, vector, write_rows
from shardwise.components.validate.checks import Fault, separate_bad_rows
from shardwise.errors import ShardwiseError, counted, listing
from shardwise.records import Finding


class Examination:
    """Takes rows a part at a time, and keeps their scores in the store."""

    def __init__(self, store: Store, models: Sequence[Trained], judging: Judging) -> None:
        first, roles = models[0], judging.roles
        amounts = [*filter(None, [roles.weight]), *(() if first.spec.target.classes else [roles.label])]
        self.scorers = [Scorer(first, _columns_used(judging, first.spec), explain=False, amounts=amounts)]
        self.scorers += [Scorer(other, (), explain=False) for other in models[1:]]
        self.read = self.filtered = self.rows = 0
        self._store, self._judging, self._target = store, judging, first.spec.target
        self._scores: list[list[Artifact]] = [[] for _ in models]
        self._first_bad: str | None = None
        self._lost_labels = False

    def set_aside(self, bad: pa.Table) -> None:
        self._first_bad = self._first_bad or next(describe_bad_rows(bad[:1])).strip()

    def add(self, records: int, tables: Sequence[pa.Table]) -> None:
        """Take the readable ones of that many records, as each of the scorers has prepared them."""
        self.read += records
        ordinals = [vector(self._fit_to_judge(tables[0])["_ordinal"]), *(vector(t["_ordinal"]) for t in tables[1:])]
        common = reduce(np.intersect1d, ordinals)
        if not len(common):
            return
        tables = [table.filter(np.isin(vector(table["_ordinal"]), common)) for table in tables]
        facts = self._judging.facts(tables[0], self._target)
        self.rows += len(facts)
        for scorer, table, scores in zip(self.scorers, tables, self._scores, strict=True):
            scores.append(write_rows(self._store, beside(facts, scorer.scores_to_measure(table))))

    def measure(self) -> list[Measured]:
        if not self.rows:
            message = f"None of the {counted(self.read, 'row')} can judge the model."
            if self._first_bad:
                raise ShardwiseError(message, f"The first bad one: {self._first_bad}", kind="no_rows")
            raise ShardwiseError(message, f"None meets {self._judging.condition}.", kind="no_rows")
        return [self._measure(scorer.spec, scores) for scorer, scores in zip(self.scorers, self._scores, strict=True)]

    @property
    def bad(self) -> int:
        return self.read - self.filtered - self.rows

    @property
    def findings(self) -> Iterator[Finding]:
        if self.bad:
            fact = f"{self.bad:,} of {self.read:,} rows are bad and were set aside"
            yield Finding(code="set_aside", message=f"{fact}. The first: {self._first_bad}")
        for finding in self.scorers[0].findings:
            if finding.code != "drift" or not self._lost_labels:  # Without a class, the others' rows are unlike all.
                yield finding

    def _measure(self, spec: ModelSpec, scores: Sequence[Artifact]) -> Measured:
        store, judging = self._store, self._judging
        if judging.roles.query:
            tables = with_whole_queries(store, (read_table(store, each) for each in scores))
            scores = [write_rows(store, table) for table in tables]
        yardstick = suited(judging, self.scorers[0].spec, spec)
        return measure_rows(store, as_held_out(scores, spec, judging), yardstick, seed=0, charted=False)

    def _fit_to_judge(self, table: pa.Table) -> pa.Table:
        judging = self._judging
        if judging.condition and len(table):
            holds = sql.holds(judging.condition, table, setting="transform.filter")
            self.filtered += int(np.count_nonzero(~holds))
            table = table.filter(holds)
        if not len(table):
            return table
        is_unknown, classes = self._has_unknown_label(table), listing(map(repr, self._target.classes))
        reason = f"a label other than {classes}" if classes else "a label that has no gain"
        faults = [(is_unknown, judging.roles.label, reason), *self._beyond_the_deviance(table)]
        good, bad = separate_bad_rows(table, judging.roles, judging.rules, *faults)
        self._lost_labels |= reason in bad["reason"].unique().to_pylist()
        if len(bad):
            self.set_aside(bad)
        return table.filter(good)

    def _beyond_the_deviance(self, table: pa.Table) -> Iterator[Fault]:
        """One such row would leave the headline undefined."""
        headline, label = self._judging.headline, self._judging.roles.label
        if headline.endswith("_deviance"):
            yield self._target.encode(table) < 0, label, "negative label"
        if headline == "gamma_deviance":
            yield self._target.encode(table) == 0, label, "label of 0"

    def _has_unknown_label(self, table: pa.Table) -> Vector:
        count = len(self._target.classes or self._judging.yardstick.definitions.gains)
        return ~np.isin(self._target.encode(table), np.arange(count)) if count else np.zeros(len(table), bool)


def _columns_used(judging: Judging, spec: ModelSpec) -> list[str]:
    roles, transforms = judging.roles, spec.transforms
    known = [*spec.source_columns, *dict(transforms.derive), *(n for each in transforms.lookups for n in each.columns)]
    in_sql = [
        name for condition in (judging.condition, *judging.rules) if condition for name in sql.names_in(condition)
    ]
    by_role = filter(None, [roles.label, roles.weight, roles.query, roles.time, *roles.group])
    return [*by_role, *(sql.resolve(name, known) or name for name in in_sql)]
