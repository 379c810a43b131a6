"""Shard: pack and transform the parts, and for ranking make every query whole."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from math import ceil

from shardwise.components import sql
from shardwise.components.bad_rows import SHOWN, describe_bad_rows, first_bad_rows
from shardwise.components.columns import check_names, check_types
from shardwise.components.ingest.totals import TotalRow, find_total_rows
from shardwise.components.shard.build import Built, Shard, build_lookup, build_shard, pack
from shardwise.components.shard.queries import (
    Scattered,
    Slice,
    count_queries,
    gather_queries,
    scatter_queries,
    stitch,
    survey_queries,
)
from shardwise.components.shard.row_independence import try_hook_on_parts
from shardwise.components.shard.transform import Hook, Lookup, Transforms
from shardwise.components.validate.findings import abridged
from shardwise.config.sections.transform import JoinConfig
from shardwise.errors import ShardwiseError, as_setting, counted, listing
from shardwise.flows.stages.ingest import read_lookup
from shardwise.flows.stages.job import Job
from shardwise.flows.stages.outputs import IngestOutput, ShardOutput
from shardwise.flows.units.unit import Unit
from shardwise.records import ColumnType, Finding

# Each pass over scattered rows deals them into at most this many buckets, so that no unit opens too many pieces.
_FAN_OUT = 64
_MOST_PASSES = 8
_LARGEST_BUCKET = 1.25  # in shards
_UNMATCHED = 0.05


def shard(job: Job) -> ShardOutput:
    config, ingested = job.config, job.output(IngestOutput)
    tables = [read_lookup(job, join) for join in config.transform.join]
    names = list(ingested.columns), [list(table.columns) for table in tables]
    config.origin.reject(check_names(config, *names))
    transforms = Transforms(
        lookups=tuple(_lookup(job, join, table) for join, table in zip(config.transform.join, tables, strict=True)),
        derive=tuple(config.transform.derive.items()),
        hook=Hook.read(config.transform.python, config.folder) if config.transform.python else None,
    )
    built = _build(job, ingested, transforms)
    columns = _common_columns(built)
    config.origin.reject(check_names(config, *names, after_hook=list(columns)))
    config.origin.reject(check_types(config, columns))

    given, shards = sum(piece.rows for piece in ingested.pieces), [each.shard for each in built if each.shard.rows]
    job.count_rows(filtered=given - sum(shard.rows for shard in shards))
    misses = [sum(each.unmatched[index] for each in built) for index in range(len(transforms.lookups))]
    job.add_findings(_unmatched(job, misses, given))
    job.add_findings(abridged(list(_total_rows(job, ingested.total_rows, shards))))
    if transforms.hook:
        arguments = {"piece": ingested.pieces[0], "schema": ingested.columns, "transforms": transforms}
        job.add_findings(job.executor.run_one(Unit("hook trial", try_hook_on_parts, arguments)).findings)
    if not shards:
        message = f"transform.filter ({config.transform.filter}) leaves none of the {given:,} rows."
        raise ShardwiseError(message, "A row is kept where the condition is true, not false or NULL.", kind="no_rows")
    if config.columns.query and not job.is_sample:
        shards = _with_whole_queries(job, shards, config.columns.query)
    unmatched = tuple(count / given for count in misses)
    return ShardOutput(columns=columns, transforms=transforms, shards=shards, unmatched=unmatched)


def _lookup(job: Job, join: JoinConfig, table: IngestOutput) -> Lookup:
    if table.bad:
        rows = describe_bad_rows(first_bad_rows(job.store, table.bad, SHOWN))
        hint = "Mend them: no budget covers a lookup table, since one lost row may stand for many."
        raise ShardwiseError("\n".join(["A lookup table has bad rows:", *rows]), hint, kind="join")
    columns = [name for name in join.columns or table.columns if name not in join.keys]
    arguments = {"pieces": table.pieces, "schema": table.columns, "keys": join.keys, "columns": columns}
    return job.executor.run_one(Unit(f"lookup {listing(table.files, 1)}", build_lookup, arguments))


def _build(job: Job, ingested: IngestOutput, transforms: Transforms) -> list[Built]:
    condition = job.config.transform.filter
    batches = list(pack(ingested.pieces, job.config.shard.size))
    shared = {"schema": ingested.columns, "transforms": transforms, "condition": condition}
    # A part that needs no change is the shard.
    untouched = transforms == Transforms() and condition is None
    units = {
        index: Unit(
            f"shard {index + 1}",
            build_shard,
            {"pieces": pieces} | shared,
            share=(0.4 if job.config.columns.query else 1) / len(batches),
            rows=sum(piece.rows for piece in pieces),
        )
        for index, pieces in enumerate(batches)
        if not (untouched and len(pieces) == 1 and pieces[0].conforms)
    }
    built = dict(zip(units, job.executor.run(list(units.values())), strict=True))
    return [
        built.get(index) or Built(shard=Shard(**dict(pieces[0])), columns=ingested.columns, unmatched=())
        for index, pieces in enumerate(batches)
    ]


def _common_columns(built: Sequence[Built]) -> dict[str, ColumnType]:
    first = built[0].columns
    for index, other in enumerate((each.columns for each in built), start=1):
        if differing := [name for name in (*first, *other) if first.get(name) != other.get(name)]:
            name = differing[0]
            message = (
                f"The hook gives {name!r} as {first.get(name, 'nothing')} in shard 1, "
                f"but as {other.get(name, 'nothing')} in shard {index}."
            )
            raise ShardwiseError(
                message, "Give its columns explicit types, as in pa.array(values, pa.float64()).", kind="hook"
            )
    return first


def _unmatched(job: Job, by_join: Sequence[int], rows: int) -> Iterator[Finding]:
    for join, misses in zip(job.config.transform.join, by_join, strict=True):
        fact = f"The join on {listing(join.keys)} finds no match for {misses:,} of {rows:,} rows ({misses / rows:.1%})"
        if misses > _UNMATCHED * rows:
            yield Finding(
                code="unmatched_join", message=f"{fact}. Check that the keys have the same type and spelling."
            )
        else:
            job.listener.note(fact)


def _total_rows(job: Job, rows: Sequence[TotalRow], shards: Sequence[Shard]) -> Iterator[Finding]:
    earlier_filter = job.config.transform.filter
    if rows and earlier_filter:
        arguments = {"shards": [shard.artifact for shard in shards], "rows": rows}
        rows = job.executor.run_one(Unit("total rows", find_total_rows, arguments)).rows
    for row in rows:
        condition = f"NOT (_file = {sql.literal(row.file)} AND _line = {row.line})"
        setting = as_setting("transform.filter", f"({earlier_filter}) AND {condition}" if earlier_filter else condition)
        message = (
            f"{row.file}, line {row.line} holds the sum of the other rows in {listing(map(repr, row.columns), 3)}, "
            f"and is read as data. Remove it, or set {setting}."
        )
        yield Finding(code="total_row", message=message)


def _with_whole_queries(job: Job, shards: list[Shard], query: str) -> list[Shard]:
    units = [
        Unit(f"queries of shard {index}", survey_queries, {"shard": shard, "query": query}, share=0.1 / len(shards))
        for index, shard in enumerate(shards, start=1)
    ]
    surveys = list(job.executor.run(units))
    arguments = {"surveys": [survey.artifact for survey in surveys], "query": query}
    queries = job.executor.run_one(Unit("query census", count_queries, arguments)).queries
    batches = stitch(shards, surveys, queries)
    as_they_are = {Slice.of(shard): shard for shard in shards if batches}
    if batches is None:
        job.listener.note(
            f"The rows of the {counted(queries, 'query', 'queries')} are scattered; regrouping them on disk"
        )
        batches = _scatter(job, [Slice.of(shard) for shard in shards], query)
    gathering = {
        index: Unit(
            f"whole queries {index + 1}", gather_queries, {"slices": slices, "query": query}, share=0.5 / len(batches)
        )
        for index, slices in enumerate(batches)
        if len(slices) > 1 or slices[0] not in as_they_are
    }
    gathered = dict(zip(gathering, job.executor.run(list(gathering.values())), strict=True))
    return [gathered.get(index) or as_they_are[slices[0]] for index, slices in enumerate(batches)]


def _scatter(job: Job, slices: list[Slice], query: str) -> list[list[Slice]]:
    """Deal the rows into ever finer buckets of whole queries, until each bucket is about a shard."""
    size, finished, buckets = job.config.shard.size, [], [slices]
    for depth in range(_MOST_PASSES):
        units: list[Unit[Scattered]] = []
        parents = []
        for parent, bucket in enumerate(buckets):
            weight = sum(piece.weight for piece in bucket)
            if weight <= _LARGEST_BUCKET * size:
                finished.append(bucket)
                continue
            fan_out = min(_FAN_OUT, ceil(weight / size))
            for batch in pack(bucket, size):
                arguments = {"slices": batch, "query": query, "buckets": fan_out, "depth": depth}
                units.append(Unit(f"regroup {depth + 1}.{len(units) + 1}", scatter_queries, arguments))
                parents.append(parent)
        dealt: dict[int, dict[int, list[Slice]]] = defaultdict(lambda: defaultdict(list))
        for parent, result in zip(parents, job.executor.run(units), strict=True):
            for number, piece in result.buckets.items():
                dealt[parent][number].append(piece)
        # A bucket that did not divide holds one query, or very few, however large they are.
        finished += [bucket for children in dealt.values() if len(children) == 1 for bucket in children.values()]
        buckets = [children[n] for children in dealt.values() if len(children) > 1 for n in sorted(children)]
    return finished + buckets
