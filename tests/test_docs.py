import re
import runpy
from typing import get_args

from typer.main import get_command

import shardwise
from shardwise.cli import inspecting, running, using  # noqa: F401
from shardwise.cli.common import app
from shardwise.records import FindingCode
from tests.support.project import ROOT

DOCS = ROOT / "docs"


def test_the_config_reference_is_current():
    assert (DOCS / "config.md").read_text() == runpy.run_path(DOCS / "make_reference.py")["reference"]()


def test_every_command_option_finding_and_public_name_is_documented():
    commands = (DOCS / "commands.md").read_text()
    for name, command in get_command(app).commands.items():
        [row] = re.findall(rf"^\| `{name}[ `].*", commands.partition("## Env")[0], flags=re.M)
        options = [p.opts for p in command.params if p.opts[0].startswith("-") and not p.hidden]
        assert [spellings for spellings in options if not any(each in row for each in spellings)] == [], name
    assert [name for name in shardwise.__all__ if f"`{name}" not in commands or not getattr(shardwise, name)] == []
    assert [code for code in get_args(FindingCode) if f"| `{code}` |" not in (DOCS / "splits.md").read_text()] == []


def test_links_lead_somewhere():
    for page in (ROOT / "README.md", *DOCS.glob("*.md")):
        targets = re.findall(r"\]\(([^)#:]+)[)#]", page.read_text())
        assert [target for target in targets if not (page.parent / target).exists()] == [], page
