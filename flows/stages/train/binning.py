"""Get the rows ready for boosting: binned whole for one machine, or with shared edges for each of several."""

from collections.abc import Callable, Sequence

import numpy as np

from shardwise.artifacts import Artifact
from shardwise.components.duration import useful_threads
from shardwise.components.estimate import Fit, Shape
from shardwise.components.train.across_ranks import ShardCounts, distribute_shards, find_edges, sample_examples
from shardwise.components.train.bins import Binned, Blocks, bin_examples
from shardwise.components.train.categories import matrix_sources
from shardwise.components.train.examples import Examples
from shardwise.components.train.parameters import Parameters, column_blocks, is_long_to_bin
from shardwise.config.parameters import canonical, difference_on_ranks
from shardwise.errors import counted
from shardwise.flows.stages.job import Job
from shardwise.flows.stages.shapes import has_entries
from shardwise.flows.stages.train.ranks import Placement
from shardwise.flows.stages.train.trials import Trial
from shardwise.flows.units.executor import Executor
from shardwise.flows.units.unit import Unit

_MOST_SAMPLE_UNITS = 64


PlaceShards = Callable[[Executor], Placement]


def bin_whole(
    job: Job, trial: Trial, own: Examples, pooled: Examples | None, params: Parameters, shape: Shape, fit: Fit
) -> PlaceShards:
    examples = pooled or own
    sampled, width = shape.sampled(fit.fraction), len(matrix_sources(examples.features))
    threads = useful_threads(sampled.train_rows * width, job.executor.machines()[0].threads)

    def unit(name: str, block: Examples, share: float) -> Unit[Binned]:
        arguments = {"examples": block, "params": params}
        context = {"sparse": shape.stores_sparsely, "threads": threads}
        return trial.unit(name, bin_examples, arguments, share * trial.phases.bins, context=context)

    units = [unit("bins", examples, 1)]
    rows = sampled.train_rows + sampled.valid_rows
    blocks = column_blocks(rows, width, params)
    is_done_at_once = job.executor.is_done(units[0])  # The first release binned any table so.
    if len(blocks) > 1 and not (is_done_at_once or has_entries(job)):
        units = [
            unit(f"bins of features {start + 1} to {stop}", examples.of_columns(start, stop), (stop - start) / width)
            for start, stop in blocks
        ]
    pending = sum(not job.executor.is_done(each) for each in units)
    job.executor.prepare_large_unit(sampled.saved_bins_bytes * pending / len(units))
    binned = [job.executor.run_one(each) for each in units]  # Each of them takes all cores.
    if pending and is_long_to_bin(rows, width):
        # Binning leaves a heap full of holes, which Linux fills as it joins huge pages: 14 MB every ten seconds.
        job.executor.renew_workers()

    def place_shards(executor: Executor) -> Placement:
        blocks = Blocks(binned=binned, pooled=pooled)
        return Placement({executor.machines()[0]: own}, blocks, fit.column_wise, sampled.train_rows * width)

    return place_shards


def share_edges(
    job: Job, trial: Trial, examples: Examples, params: Parameters, shape: Shape, fit: Fit, *, largest: Shape
) -> PlaceShards:
    """Ranks bin their own shards as they start, since who holds which changes with the workers that are there.

    `largest` is the shape of the trial by which the run settled on its `fit`.
    """
    tallies, samples = _sample(job, trial, examples, params, shape.sampled(fit.fraction).train_rows)
    rows = sum(tally.train_rows for tally in tallies)
    arguments = {"samples": samples, "features": examples.features, "params": params}
    edges = job.executor.run_one(trial.unit("bin edges", find_edges, arguments))

    def place_shards(executor: Executor) -> Placement:
        machines = executor.machines()
        places_by_rank = distribute_shards(tallies, len(machines))
        column_wise = executor.fit(largest).column_wise  # Those that remain may be too few to hold the rows.
        executor.prepare_large_unit()
        rows_by_rank = [sum(tallies[place].train_rows for place in places) for places in places_by_rank]
        trial.tell(job.listener, _describe(rows_by_rank, len(machines)))
        difference = difference_on_ranks(canonical(trial.params))
        if difference and len(places_by_rank) > 1:
            trial.tell(job.listener, f"Unlike on one machine, {difference}")
        dealt = (examples.of_shards(places) for places in places_by_rank)
        could_use_more = len(machines) == len(places_by_rank) < sum(tally.train_rows > 0 for tally in tallies)
        values_a_rank = rows * len(matrix_sources(examples.features)) / len(places_by_rank)
        return Placement(dict(zip(machines, dealt, strict=False)), edges, column_wise, values_a_rank, could_use_more)

    return place_shards


def _sample(
    job: Job, trial: Trial, examples: Examples, params: Parameters, rows: float
) -> tuple[list[ShardCounts], list[Artifact]]:
    shards = len(examples.assigned_shards)
    batches = np.array_split(range(shards), min(shards, _MOST_SAMPLE_UNITS))
    drawing = {"rate": min(1, int(params["bin_construct_sample_cnt"]) / rows), "seed": int(params["data_random_seed"])}
    units = [
        trial.unit(
            f"bin sample {index}",
            sample_examples,
            {"examples": examples.of_shards(batch)} | drawing,
            share=trial.phases.bins / len(batches),
        )
        for index, batch in enumerate(batches, start=1)
    ]
    samples = list(job.executor.run(units))
    return [tally for sample in samples for tally in sample.tallies], [sample.artifact for sample in samples]


def _describe(rows: Sequence[int], workers: int) -> str:
    share = f"{min(rows):,} to {max(rows):,} training rows each" if len(rows) > 1 else f"all {rows[0]:,} training rows"
    if len(rows) == workers:
        return f"Binning on {counted(workers, 'Dask worker')}, with {share}"
    return (
        f"Binning on {len(rows)} of {workers} Dask workers, with {share}: the shards are too few for more. "
        "A smaller shard.size would use every worker"
    )
