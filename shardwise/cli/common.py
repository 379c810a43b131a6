"""What the commands share: the application, its usual arguments, and plain output."""

import re
import sys
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from pydantic_core import to_json

if TYPE_CHECKING:
    from shardwise.reporting import RunStatus

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)

ConfigArgument = Annotated[Path, typer.Argument(metavar="CONFIG", help="The YAML config.")]
RunArgument = Annotated[int | None, typer.Argument(metavar="[RUN]", help="A run's number. By default the latest.")]
DataArgument = Annotated[
    list[str] | None,
    typer.Argument(metavar="DATA...", help="Files, folders, globs or URLs. For a database, --set ingest.sql instead."),
]
ModelArgument = Annotated[
    str, typer.Argument(metavar="MODEL", help="A run's number, RUN.VERSION, NAME@ALIAS, or a model folder.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON document, and nothing else.")]
SetOption = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a setting. May be repeated.")
]
OutputOption = Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="A .parquet or .csv file to write.")]


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"shardwise {version('shardwise')}")
        raise typer.Exit


@app.callback()
def shardwise(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Train LightGBM on tabular data that is too large or too dirty for a script.

    State is kept in ./.shardwise, or in SHARDWISE_WORKSPACE.
    """


def printable(text: str) -> str:
    """Keep a cell or a file name from steering the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def say(*lines: str) -> None:
    print(printable("\n".join(lines)), flush=True)


def say_json(value: object) -> None:
    print(to_json(value, indent=2, inf_nan_mode="null", ensure_ascii=True).decode())


def answer(facts: object, lines: Iterable[str], as_json: bool) -> None:
    if as_json:
        say_json(facts)
    else:
        say(*lines)


def warn_of_earlier_model(status: "RunStatus", subject: str) -> None:
    if status.has_earlier_model:
        latest = f"These {subject} are those of run {status.run}'s latest attempt, which has made no model."
        complain(f"{latest} The model {status.run}.{status.version} may have had others.")


def complain(*paragraphs: str | None) -> None:
    print(printable("\n".join(filter(None, paragraphs))), file=sys.stderr)
