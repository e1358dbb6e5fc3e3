import gzip

import pytest
from click.testing import CliRunner

from xce.cli.simulate import simulate
from xce.errors import InputError


def test_a_recording_is_known_by_its_content_gzipped_or_not(save, load, tmp_path):
    jobs = save("job_id,submit,runtime\n1,0,5\n2,1,7\n", "jobs")
    assert CliRunner().invoke(simulate, [str(jobs), "--record", str(tmp_path / "run")]).exit_code == 0
    recording = (tmp_path / "run").read_bytes()
    assert load(recording).run_ns == load(jobs.read_bytes()).run_ns
    assert load(gzip.compress(recording)) == load(recording)
    with pytest.raises(InputError, match="nor a recording"):
        load(gzip.compress(bytes(1000)))
