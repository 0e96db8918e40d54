"""Runs every command of docs/your-own-data.md."""

import re
import shlex
import shutil
from pathlib import Path

from support.commands import run_command

PAGE = (Path(__file__).parents[2] / "docs/your-own-data.md").read_text(encoding="utf-8")


def run_section(heading):
    """Run a section's commands, check the output that it shows ("..." matches any text), and return their names."""
    section = PAGE.split(f"## {heading}\n")[1].split("\n## ")[0]
    steps = re.findall(r"^\$ nearkin (.*)\n((?:[^$`].*\n)*)", section, re.MULTILINE)
    for command, expected_output in steps:
        result = run_command(*shlex.split(command))
        output = (result.stderr + result.stdout).replace("\\", "/")
        for line in expected_output.splitlines():
            pattern = ".*".join(map(re.escape, line.split("...")))
            assert re.search(f"^{pattern}$", output, re.MULTILINE), f"{line}\nis not in\n{output}"
    return [command.split()[0] for command, _ in steps]


def test_table_section(shared):
    shutil.copyfile(shared / "data/tables/titanic.csv", "titanic.csv")
    Path("new.csv").write_text(re.search("```csv\n(.*?)```", PAGE, re.DOTALL)[1])
    assert run_section("A table") == ["evaluate", "evaluate", "fit", "predict", "predict"]


def test_image_section(shared):
    directory = shared / "data/handwriting"
    shutil.copytree(directory / "drawn-a", "drawings")
    Path("scans").mkdir()
    for name, digit in {"first": "7", "second": "0"}.items():
        shutil.copyfile(min((directory / "photos" / digit).iterdir()), f"scans/{name}.jpg")
    assert run_section("A directory of images") == ["audit", "evaluate", "fit", "predict"]
