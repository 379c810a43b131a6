"""Run the real stages and units in this process, and remember what they did."""

import atexit
import json
import shutil
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa

from shardwise.artifacts import Store, artifacts_in
from shardwise.components.bad_rows import read_bad_rows
from shardwise.components.export import split_rows
from shardwise.components.predict.folder import write_folder
from shardwise.components.sources.files import locate
from shardwise.components.sources.remote import Remote
from shardwise.components.tables import conform, plain, read_table
from shardwise.flows.pools.interface import Machine
from shardwise.flows.stages.job import Job
from shardwise.flows.stages.listener import Listener
from shardwise.flows.stages.outputs import IngestOutput, ShardOutput, SplitOutput, TrainOutput, ValidateOutput
from shardwise.flows.stages.registry import STAGE_FUNCTIONS
from shardwise.flows.stages.sources import Sources
from shardwise.flows.units.executor import InlineExecutor

_SCRATCH = TemporaryDirectory()
atexit.register(_SCRATCH.cleanup)
_RUNS = count(1)
_SET_UP = {}
"""By fingerprint, the store and the result of each unit that has been a test's set-up."""


def store_in(folder):
    """These stores share their scratch, as a worker's units do, and with it one DuckDB, which is slow to start."""
    return Store(folder / "artifacts", Path(_SCRATCH.name))


class RecordingExecutor(InlineExecutor):
    """Remembers the units, and keeps each result as JSON, as a checkpoint would."""

    def __init__(self, store, forgetful=False):
        """If `forgetful`, each stretch of boosting starts from the saved trees, as it would in new workers."""
        super().__init__(store)
        self._forgetful, self.ran, self.stretches, self._results = forgetful, [], [], {}
        self.is_setting_up = False

    def run(self, units):
        for unit in units:
            if not self.is_done(unit):
                self._perform(unit)
            yield unit.decode(self._results[unit.fingerprint])

    def is_done(self, unit):
        return unit.is_checkpointed and unit.fingerprint in self._results

    def _perform(self, unit):
        self.ran.append(unit)
        is_shared = self.is_setting_up and unit.is_checkpointed
        self._results[unit.fingerprint] = self._shared_result(unit) if is_shared else self._result(unit)

    def _shared_result(self, unit):
        """Hundreds of tests begin with the same few tables. As among runs, equal units are done once."""
        if unit.fingerprint in _SET_UP:
            store, result = _SET_UP[unit.fingerprint]
            artifacts = list(artifacts_in(json.loads(result)))
            if all(map(store.is_intact, artifacts)):
                for artifact in artifacts:
                    self.store.write(artifact.suffix, partial(shutil.copyfile, store.path(artifact)))
                return result
        result = self._result(unit)
        _SET_UP[unit.fingerprint] = self.store, result
        return result

    def _result(self, unit):
        is_stretch = "boosting from" in unit.name
        if is_stretch and self._forgetful:
            unit.function.__self__.close()
        [result] = super().run([unit])
        if is_stretch:
            self.stretches.append(result)
        return result.model_dump_json()

    def machines(self):
        return [Machine(threads=1)]  # On tables this small, threads only wait for each other.


class RecordingSources(Sources):
    def __init__(self, folder, scratch):
        self._folder, self._scratch, self.retries = folder, scratch, []
        self.run = next(_RUNS)

    def locate(self, settings):
        return locate(settings.files, self._folder, Remote(settings, self.retries.append), settings.versions())

    def fetch(self, source, settings):
        remote = Remote(settings, self.retries.append)
        return remote.download(source, self._scratch) if source.is_remote else Path(source.address)


class RecordingListener(Listener):
    def __init__(self):
        self.notes, self.bad, self.trials = [], [], {}

    def note(self, message):
        self.notes.append(message)

    def bad_rows_found(self, stage, batches):
        self.bad += batches

    def search_changed(self, tuning, trial):
        self.trials[trial.number] = trial


class InlineJob(Job):
    """Runs the real stages and units in this process, for tests in which no process or checkpoint matters."""

    def __init__(self, config, folder, executor=RecordingExecutor):
        store = store_in(folder)
        sources, listener = RecordingSources(config.folder, folder / "downloads"), RecordingListener()
        super().__init__(config, store, executor(store), sources, listener)
        self.ran, self.stretches = self.executor.ran, self.executor.stretches
        self.retries, self.notes, self.model = sources.retries, listener.notes, folder / "model"

    def go_through(self, stages):
        """The last stage is the one under test, and always runs. The others are its set-up."""
        for stage in stages:
            self.executor.is_setting_up = stage != stages[-1]
            self.perform(stage, STAGE_FUNCTIONS[stage])
        if "train" in stages:
            write_folder(self.store, self.model, self.output(TrainOutput).files)

    @property
    def bad_rows(self):
        return [row for table in read_bad_rows(self.store, self.listener.bad) for row in table.to_pylist()]

    @property
    def trials(self):
        return list(self.listener.trials.values())

    @property
    def codes(self):
        return {(finding.code, finding.column) for found in self.findings.values() for finding in found}

    def finding(self, code):
        return next(finding for found in self.findings.values() for finding in found if finding.code == code)

    @property
    def features(self):
        return self.output(ValidateOutput).features

    @property
    def types(self):
        return self.output(IngestOutput).columns

    @property
    def table(self):
        """The rows as ingest read them."""
        pieces = self.output(IngestOutput).pieces
        tables = [
            conform(read_table(self.store, p.artifact), self.types, absent_is_zero=p.absent_is_zero) for p in pieces
        ]
        return plain(pa.concat_tables(tables))

    @property
    def cells(self):
        return self.table.select(list(self.types)).to_pydict()

    @property
    def shards(self):
        return [plain(read_table(self.store, shard.artifact)) for shard in self.output(ShardOutput).shards]

    @property
    def exported(self):
        shards = [shard.artifact for shard in self.output(ShardOutput).shards]
        split = self.output(SplitOutput)
        folds = split.folds.files if split.folds else ()
        return pa.concat_tables(split_rows(self.store, shards, split.assignments, None, folds))

    @property
    def measured(self):
        return self.output(TrainOutput).evaluation.splits

    @property
    def metrics(self):
        return self.measured["test"].metrics

    @property
    def results(self):
        return self.output(TrainOutput).evaluation.results
