from tests.manual import ROOT, run_page


def test_the_examples_of_the_page_run(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    output = run_page("docs/pickers.md", tmp_path)
    assert "narrow_first" in output
    assert "1 passed" in output
