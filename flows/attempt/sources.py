"""A live attempt's sources: listed once, downloaded with retries, and scanned only when they have changed."""

import shutil
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from shardwise.components.sources.download import download_name
from shardwise.components.sources.files import Source, locate
from shardwise.components.sources.remote import Remote
from shardwise.config.sections.ingest import IngestConfig
from shardwise.errors import spell_bytes
from shardwise.flows.attempt.recorder import Recorder
from shardwise.flows.attempt.stop_signal import StopSignal
from shardwise.flows.stages.sources import Sources
from shardwise.flows.workspace import Workspace
from shardwise.metadata.checkpoints import find_scans
from shardwise.metadata.lease import Lease


class LiveSources(Sources):
    def __init__(self, folder: Path, workspace: Workspace, lease: Lease, recorder: Recorder, stop: StopSignal) -> None:
        self.run = lease.run_id
        self.trusts_scans = True
        """Not while a stage is being redone on request."""
        self.versions: dict[str, int] = {}
        """Of the Delta tables, if an earlier attempt has settled them."""
        self._folder, self._workspace, self._lease = folder, workspace, lease
        self._recorder, self._stop = recorder, stop
        self._downloads = workspace.downloads(lease.run_id)
        self._located: dict[tuple[str, ...], list[Source]] = {}
        self._downloaded: dict[Source, Path] = {}

    def locate(self, settings: IngestConfig) -> Sequence[Source]:
        if settings.files not in self._located:
            listing = partial(
                locate, settings.files, self._folder, self._remote(settings), settings.versions(self.versions)
            )
            self._located[settings.files] = sources = self._stop.interruptibly(listing)
            for pattern, version in dict(source.version for source in sources if source.version).items():
                is_kept = pattern in self.versions and settings.version is None
                advice = ", as when the run began. For the latest: `restart --stage ingest`" if is_kept else ""
                self._recorder.note(f"Reading version {version} of {pattern}{advice}")
        return self._located[settings.files]

    def fetch(self, source: Source, settings: IngestConfig) -> Path:
        if not source.is_remote:
            return Path(source.address)
        if source not in self._downloaded:
            size = f" ({spell_bytes(source.size)})" if source.size else ""
            self._recorder.note(f"Fetching {source.name}{size}")
            self._workspace.adopt_download(download_name(source), self._lease.run_id)
            download = partial(self._remote(settings).download, source, self._downloads)
            self._downloaded[source] = self._stop.interruptibly(download)
        return self._downloaded[source]

    def recall_scans(self, keys: Sequence[str]) -> Mapping[str, str]:
        return find_scans(self._lease.database, keys) if self.trusts_scans else {}

    def remember_scans(self, scans: Mapping[str, str]) -> None:
        self._lease.remember_scans(scans)

    def remove_downloads(self) -> None:
        shutil.rmtree(self._downloads, ignore_errors=True)
        self._downloaded.clear()

    def _remote(self, settings: IngestConfig) -> Remote:
        return Remote(settings, on_retry=partial(self._recorder.log, "retry"), pause=self._stop.sleep)
