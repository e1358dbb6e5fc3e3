"""Runs the examples of a page of the manual."""

import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def blocks(page, language):
    """Return the text of each fenced block in this language."""
    return re.findall(rf"^```{language}\n(.*?)^```$", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def commands(page):
    """Return the `$ ` lines of the console blocks, with continuation lines and here-documents."""
    command = r"^\$ ([^\n]*<<-?'?(\w+)'?[^\n]*\n.*?^\2$|(?:[^\n]*\\\n)*[^\n]*)"
    return [
        match[1]
        for block in blocks(page, "console")
        for match in re.finditer(command, block, re.DOTALL | re.MULTILINE)
    ]


def run_page(page, cwd, env=None):
    """Run the page's commands in one shell, which stops at the first that fails. Return what they printed."""
    script = "\n".join(commands(page))
    assert script, f"{page} has no command"
    env = dict(os.environ | (env or {}))
    env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"
    done = subprocess.run(["bash", "-exc", script], cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
    return done.stdout
