"""Whole programs, each in an interpreter of its own."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
RUNS = int(os.environ.get("EXIT_RUNS", "10"))


def run(*arguments: str | Path) -> list[str]:
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.splitlines()


def test_the_example_tells_its_story() -> None:
    assert run(HERE.parent / "example.py")[2:] == [
        "Bob heard of it, and stopped using the old key.",
        "Bob's watcher made a new key, and handed it over.",
        "Carol read: Next month: Middlemarch",
        "Dave got nothing.",
    ]


def test_the_manuals_program_runs_and_is_typed(tmp_path: Path) -> None:
    page = (HERE.parents[2] / "docs" / "bindings.md").read_text()
    [code] = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    program = tmp_path / "program.py"
    program.write_text(code)
    assert run(program) == ["hello"]
    run("-m", "mypy", "--strict", "--cache-dir", os.devnull, program)


@pytest.mark.parametrize(
    "ending",
    ["left_open", "stream_waiting", "loop_abandoned", "daemon_thread", "closed_at_exit", "forked"],
)
def test_the_interpreter_exits_cleanly(ending: str, tmp_path: Path) -> None:
    for _ in range(RUNS):
        # Later Pythons warn of any fork in a process that has threads.
        run("-W", "ignore:This process:DeprecationWarning", HERE / "endings.py", ending, tmp_path)
