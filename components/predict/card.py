"""The model card: a page on what the model was trained on, and how well it did."""

from collections.abc import Mapping, Sequence

from shardwise.components.evaluate.measured import Evaluation
from shardwise.components.predict.folder import ModelSpec
from shardwise.config.root import Config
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
    target, group = spec.target, config.columns.group_key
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
        "Split": f"{config.split.method}, by {listing(group) or 'row'}, seed {config.split.seed}",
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


def _outputs(spec: ModelSpec) -> str:
    if spec.quantiles:
        return f"also the quantiles {listing(spec.quantiles, 20)}"
    return "calibrated probabilities" if spec.decision.calibration else ""


def _verbatim(lines: Sequence[str]) -> str:
    """Indent the lines as a code block, so that no name or value is read as Markdown."""
    return "\n".join(f"    {part}" for line in lines for part in line.splitlines())
