"""The model card: a page on what the model was trained on, and how well it did."""

from collections.abc import Mapping, Sequence
from datetime import timedelta

from shardwise.components.evaluate.measured import Evaluation
from shardwise.components.predict.folder import ModelSpec
from shardwise.config.root import Config
from shardwise.config.sections.split import as_typed
from shardwise.errors import aligned, counted, listing
from shardwise.figures import describe_blend, describe_tuning, result_tables
from shardwise.records import Finding
from shardwise.reporting import RowCounts


def model_card(
    config: Config,
    spec: ModelSpec,
    sources: Sequence[str],
    rows: RowCounts,
    rounds: int,
    evaluation: Evaluation,
    findings: Sequence[Finding],
    versions: Mapping[str, str],
) -> str:
    target = spec.target
    facts = {
        "Name": config.name,
        "Task": f"{target.task}, predicting {target.label}, in {counted(rounds, 'round')}",
        "Classes": listing(target.classes, 20) + (" (the last is positive)" if target.task == "binary" else ""),
        "Features": listing((feature.column for feature in spec.features), 50),
        "Weight": config.columns.weight,
        "Exposure": spec.exposure,
        "Monotone": listing((f"{name} {direction}" for name, direction in sorted(config.train.monotone.items())), 50),
        "Outputs": _outputs(spec),
        "Sources": listing(sources, 20),
        "Rows": ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in rows),
        "Split": _split(config),
        "Versions": ", ".join(f"{name} {version}" for name, version in versions.items()),
    }
    results = []
    for table in result_tables(evaluation.metrics, evaluation.baseline, evaluation.results):
        lines = [f"{table.title}:", *aligned(table.rows), *filter(None, [table.note])]
        results.append(_verbatim(lines))
    if tuning := evaluation.results.tuning:
        results.append(_verbatim(list(describe_tuning(tuning))))
    if blend := evaluation.results.blend:
        results.append(describe_blend(blend))
    sections = [
        "# Model card",
        _verbatim([f"{name + ':':<10}{value}" for name, value in facts.items() if value]),
        "## Results",
        *results,
        "## Findings",
        _verbatim([f"{finding.code}: {finding.message}" for finding in findings]) or "None.",
        "## Use",
        _verbatim(["shardwise predict THIS_FOLDER DATA -o predictions.parquet"]),
    ]
    if spec.transforms.hook:
        sections.append("This folder holds a Python hook, in `shardwise.json`. Predicting with it runs that code.")
    return "\n\n".join(sections) + "\n"


def _split(config: Config) -> str:
    split = config.split
    if split.method == "time":
        gap = as_typed(split.gap) if isinstance(split.gap, timedelta) else split.gap
        settings = {"valid from": split.valid_from, "test from": split.test_from, "gap": gap}
        return ", ".join([f"by the time in {config.columns.time}", *_those_set(settings)])
    if split.method == "given":
        return ", ".join(["given", *_those_set({"valid where": split.valid, "test where": split.test})])
    return f"{split.method}, by {listing(config.columns.group_key) or 'row'}, seed {split.seed}"


def _those_set(settings: Mapping[str, object]) -> list[str]:
    return [f"{name} {value}" for name, value in settings.items() if value is not None]


def _outputs(spec: ModelSpec) -> str:
    if spec.quantiles:
        return f"also the quantiles {listing(spec.quantiles, 20)}"
    return "calibrated probabilities" if spec.decision.calibration else ""


def _verbatim(lines: Sequence[str]) -> str:
    """Indent the lines as a code block, so that no name or value is read as Markdown."""
    return "\n".join(f"    {part}" for line in lines for part in line.splitlines())
