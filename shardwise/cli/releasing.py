"""Commands that say which model is in service."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from shardwise.cli.common import JsonOption, answer, app
from shardwise.errors import aligned

if TYPE_CHECKING:
    from shardwise.metadata.aliases import Alias


@app.command()
def promote(
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run's number, RUN.VERSION, or another NAME@ALIAS.")],
    alias: Annotated[str, typer.Option(metavar="NAME", help="The alias to move.")] = "production",
    as_json: JsonOption = False,
) -> None:
    """Have an alias name a run's model."""
    from shardwise.flows.commands.promote import promote_model

    moved = promote_model(run, alias)
    way_back = f" To go back to {moved.before}: shardwise rollback {moved}" if moved.before else ""
    answer(moved, [f"{moved} names the model {moved.model}.{way_back}"], as_json)


@app.command()
def rollback(alias: Annotated[str, typer.Argument(metavar="NAME@ALIAS")], as_json: JsonOption = False) -> None:
    """Move an alias back to the model that it named before."""
    from shardwise.flows.workspace import Workspace
    from shardwise.metadata.aliases import roll_back

    with Workspace.current() as workspace:
        moved = roll_back(workspace.database, alias)
    answer(moved, [f"{moved} names the model {moved.model} again, instead of {moved.history[-2].model}."], as_json)


@app.command()
def models(as_json: JsonOption = False) -> None:
    """List the aliases, with the model that each names and its history."""
    from shardwise.flows.workspace import Workspace
    from shardwise.metadata.aliases import read_aliases

    with Workspace.current() as workspace:
        aliases = read_aliases(workspace.database) if workspace.exists else []
    lines = [line for alias in aliases for line in _describe(alias)]
    answer(aliases, lines or ["There are no aliases. `shardwise promote RUN` makes one."], as_json)


def _describe(alias: "Alias") -> Iterator[str]:
    yield f"{alias}: the model {alias.model}"
    moves = reversed(alias.history)
    yield from aligned([("", f"{move.time:%Y-%m-%d %H:%M}", move.action, move.model, move.reason) for move in moves])
