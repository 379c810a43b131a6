"""What a release left in a user's folder, and what its commands said about that."""

import json
import os
import shutil
import subprocess
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pyarrow.parquet as pq

# Where every fixture's runs were made: a mount of their own, so that they hold no machine's path.
MADE_IN = Path("/mnt/shardwise-release")
PROGRAM = Path(__file__).with_name("program.py")
RUNS = {"completed": 1, "ranking": 2, "failed": 3, "killed": 4}
OUTPUT = "out.parquet"
_UNPACKED_IN = "<folder>"


@dataclass(frozen=True)
class Release:
    folder: Path

    @classmethod
    def all(cls):
        return [cls(archive.parent) for archive in sorted(Path(__file__).parent.glob("*/project.zip"))]

    @cached_property
    def answers(self):
        return json.loads((self.folder / "answers.json").read_text())

    def unpack(self, folder):
        shutil.unpack_archive(self.folder / "project.zip", folder)


def ask(command, folder):
    """Run the command in the folder. Return its exit status, the JSON that it printed and the rows that it wrote."""
    (folder / OUTPUT).unlink(missing_ok=True)
    done = subprocess.run(command, cwd=folder, env=os.environ | {"TZ": "UTC"}, capture_output=True, text=True)
    assert "Traceback" not in done.stderr, done.stderr
    answer = {"status": done.returncode}
    if done.stdout.startswith(("{", "[")):
        answer["json"] = json.loads(done.stdout.replace(str(folder), _UNPACKED_IN))
    if (folder / OUTPUT).exists():
        answer["rows"] = pq.read_table(folder / OUTPUT).to_pydict()
    return answer
