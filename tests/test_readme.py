"""The README's transcripts are what the commands print, but for times, sizes and paths."""

import re

from tests.cluster import clean_environment, run_command
from tests.manual import ROOT, blocks, commands, run_page

VARYING = r"/\S+|\d[\d.,:-]*(?:ms|[smGMT])?(?:\d+s)?"


def test_the_transcripts_are_real(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    env = clean_environment(tmp_path / "try-xce") | {"HOME": str(tmp_path), "CUDA_VISIBLE_DEVICES": ""}
    try:
        printed = run_page("README.md", tmp_path, env)
    finally:
        run_command("xce", "down", "--force", env=env)
    live, *repeatable = map(shown_output, blocks("README.md", "console"))
    assert re.sub(VARYING, "_", printed).startswith(re.sub(VARYING, "_", live))
    assert repeatable and all(text and text in printed for text in repeatable)


def shown_output(block):
    for command in commands("README.md"):
        block = block.replace(f"$ {command}\n", "")
    return block.removesuffix("...\n")
