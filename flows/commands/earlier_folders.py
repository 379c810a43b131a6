"""Find how a model is to be judged, even if its folder is from before folders said so."""

from shardwise.components.evaluate.judging import Judging
from shardwise.components.predict.model import Model
from shardwise.components.train.census import Baseline
from shardwise.config.metrics import quantile_levels
from shardwise.config.root import Config
from shardwise.errors import ShardwiseError
from shardwise.flows.stages.train.yardstick import judging_for
from shardwise.flows.workspace import Workspace
from shardwise.metadata.reports import read_setup
from shardwise.records import Finding


def judging_of(model: Model) -> tuple[Judging, list[Finding]]:
    """Return it with what the user should know of it."""
    spec = model._trained.spec
    if spec.judging:
        return spec.judging, []
    classes = max(1, len(spec.target.classes))
    unknown = Baseline(prior=[1 / classes] * classes, quantiles=[])
    if config := _config_of_run(model):
        baseline = unknown.model_copy(update={"quantiles": [0.0] * len(quantile_levels(config))})
        return judging_for(config, spec.target.task, baseline), []
    if spec.target.task == "ranking":
        message = f"{model.folder} is from an earlier release, and does not say which column holds the queries."
        raise ShardwiseError(message, "Give its run's number, in the workspace that trained it.", kind="model")
    message = (
        "The folder is from an earlier release, and does not say how its run judged it. So no filter, rule, weight "
        "or group applies here. Give its run's number, in the workspace that trained it, to have them."
    )
    config = Config.model_validate({"ingest": {"files": "data"}, "columns": {"label": spec.target.label}})
    return judging_for(config, spec.target.task, unknown), [Finding(code="earlier_folder", message=message)]


def _config_of_run(model: Model) -> Config | None:
    with Workspace.current() as workspace:
        run = workspace.run_of_model(model.folder)
        return Config.model_validate(read_setup(workspace.database, run).config) if run else None
