from tests.cluster import clean_environment, run_command
from tests.manual import run_page


def test_the_page_on_running_jobs(tmp_path, monkeypatch):
    monkeypatch.delenv("XCE_CREDENTIALS", raising=False)
    env = clean_environment(tmp_path / "cluster")
    try:
        printed = run_page("docs/jobs.md", tmp_path, env).splitlines()
    finally:
        run_command("xce", "down", "--force", env=env)
    for line in ("hello", "fitting spectra on 3 slots", "30", "  In use by:      job 9", r"0 b'task 3\n'"):
        assert line in printed
