"""Turn a query into units: one that finds its ranges, one that copies each, and one that reads each part."""

from collections.abc import Iterator

from shardwise.artifacts import Artifact
from shardwise.components.ingest.part import Part, Place
from shardwise.components.ingest.query import (
    Fetched,
    columns_of,
    fetch_range,
    query_in,
    rows_in,
    sort_order,
    survey_query,
)
from shardwise.components.readers.base.layout import Scanned
from shardwise.components.sources.database.ranges import Range
from shardwise.components.sources.retry import Retries
from shardwise.errors import ShardwiseError, counted
from shardwise.fingerprints import fingerprint
from shardwise.flows.stages.job import Job
from shardwise.flows.stages.parts import Choose, PartReader, Read, part_unit
from shardwise.flows.units.unit import Unit

_SHARE_OF_FETCHING = 0.6


class QueryParts(PartReader):
    def __init__(self, job: Job) -> None:
        assert job.config.ingest.sql
        self._job, self._sql, self._query = job, job.config.ingest.sql, query_in(job.config.ingest, job.config.folder)
        self._fetched = self._fetch_sample() if job.is_sample else self._fetch_all()
        self._files = [fetched.as_file(name) for name, fetched in self._fetched.items() if fetched.parts]
        if not self._files:
            raise ShardwiseError("The query gives no rows.", kind="no_rows")

    @property
    def files(self) -> list[Scanned]:
        return self._files

    def read(self, choose: Choose, *, share: float = 0) -> Iterator[tuple[Read, Part]]:
        total_rows = sum(extent.span.records for file in self._files for extent in file.extents)
        reads, units = [], []
        for read, artifact in self._chosen(choose):
            fraction = (1 - _SHARE_OF_FETCHING) * read.extent.span.records / total_rows
            reads.append(read)
            units.append(part_unit(read, Place(artifact, 0, artifact.size), share=share * fraction))
        for read, part in zip(reads, self._job.executor.run(units), strict=True):
            self.fraction_read += read.extent.span.records / total_rows
            yield read, part

    def _chosen(self, choose: Choose) -> Iterator[tuple[Read, Artifact]]:
        for file in self._files:
            for extent, copied in zip(file.extents, self._fetched[file.layout.file].parts, strict=True):
                if reading := choose((file.layout.file, extent.span.first_ordinal)):
                    yield Read(file, extent, reading), copied.artifact

    def _fetch_all(self) -> dict[str, Fetched]:
        job, key, context = self._job, self._sql.partition_by, {"query": self._query}
        retry = job.config.ingest.retry
        reading = fingerprint(job.sources.run, self._query.address.identity, self._query.sql)
        shared = {"reading": reading, "part_bytes": job.config.shard.size}
        surveying = Unit("the query's ranges", survey_query, shared | {"key": key}, context, retry=retry)
        is_resumed = job.executor.is_done(surveying)
        survey = job.executor.run_one(surveying)
        job.listener.note(_describe(key, len(survey.ranges), is_resumed=is_resumed))
        shared |= {"columns": survey.columns, "order": sort_order(survey.columns, key, job.config.columns.label)}
        share = _SHARE_OF_FETCHING / len(survey.ranges)
        units = [
            Unit(rows.name, fetch_range, shared | {"rows": rows}, context, share=share, retry=retry)
            for rows in survey.ranges
        ]
        return {unit.name: fetched for unit, fetched in zip(units, job.executor.run(units), strict=True)}

    def _fetch_sample(self) -> dict[str, Fetched]:
        """Take the rows that come first. Sorting would have the database go through all of them."""
        job, everything = self._job, Range()

        def fetch() -> Fetched:
            columns = columns_of(self._query, self._sql.partition_by)
            limit = rows_in(job.sources.sample_bytes or 0, columns)
            return fetch_range(job.store, "", columns, [], everything, job.config.shard.size, limit, query=self._query)

        return {everything.name: Retries(job.config.ingest.without_retries().retry).call(everything.name, fetch)}


def _describe(key: str | None, ranges: int, *, is_resumed: bool) -> str:
    if is_resumed:
        return "Keeping the rows that this run has read from the database. To read them again: `restart --stage ingest`"
    if key is None:
        return "Reading the query in one go. With ingest.sql.partition_by, a cut would cost only a part of it"
    return f"Reading the query in {counted(ranges, 'range')} of {key!r}"
