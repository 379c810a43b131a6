"""A user's program that was written against the first release, and uses each of its public names. Never edit it."""

import json
from pathlib import Path

import pyarrow.csv as csv

import shardwise
from shardwise.flows import pipeline

seen = {}

config = shardwise.load_config("completed.yaml", overrides={"train.rounds": 10})
assert isinstance(config, shardwise.Config)
seen["config"] = config.model_dump(mode="json")
try:
    shardwise.load_config("completed.yaml", overrides={"train.rounds": 0})
except shardwise.ConfigError as error:
    seen["config error"] = error.kind

model = shardwise.load_model(1)
assert isinstance(model, shardwise.Model)
rows = csv.read_csv("new.csv").slice(0, 3)
seen["predictions"] = shardwise.Model(model.folder).predict(rows, keep=["customer"], explain=True).to_pydict()
try:
    shardwise.load_model(Path("nowhere"))
except shardwise.ShardwiseError as error:
    seen["usage error"] = [error.kind, bool(error.message), bool(error.hint)]

status = shardwise.status(run=1)
assert isinstance(status, shardwise.RunStatus)
seen["status"] = status.model_dump(mode="json")
try:
    shardwise.restart(3)
except shardwise.RunFailed as failure:
    seen["failure"] = [failure.kind, failure.status.error.fix]
    seen["restarted"] = shardwise.restart(3, stage="shard", overrides=failure.status.error.fix).rows.model_dump()

seen["paused"] = shardwise.run(config, overrides={"split.seed": 1}, to="split").state
seen["deployed"] = pipeline(config_path="ranking.yaml", overrides={"train.rounds": 5}).training.round

print(json.dumps(seen))
