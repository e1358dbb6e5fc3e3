import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.waiting import wait_until
from xce.slurm.commands.pmi import Pmi

WAITING = "until [ -e go ]; do sleep 0.02; done"


@pytest.fixture
def allocation(sbatch, client):
    """A running job with both hosts whole."""
    job = sbatch("-N2 --exclusive --wrap", "sleep 600")
    wait_until(lambda: client.job(job).state == "running")
    return job


def test_every_task_gets_all_of_a_long_input(shell):
    done = shell("srun -N2 -n3 -l wc -c | sort", input="x" * 3_000_000)
    assert done.stdout == "0: 3000000\n1: 3000000\n2: 3000000\n"


def test_other_tasks_outlive_a_failure_unless_told_not_to(shell):
    done = shell("srun -n2 sh -c '[ $SLURM_PROCID = 0 ] && exit 3; sleep 0.3; echo on; exit 5'", status=5)
    assert done.stdout == "on\n" and "task 0: Exited with exit code 3" in done.stderr
    done = shell("srun -n2 -K sh -c '[ $SLURM_PROCID = 0 ] && exit 3; sleep 600'", status=143)
    assert "task 1: Terminated" in done.stderr


def test_steps_wait_for_gpus_that_others_hold_even_across_a_restart(allocation, site, shell):
    def start(name):
        task = f"echo $SLURM_STEP_ID $CUDA_VISIBLE_DEVICES; until [ -e go-{name} ]; do sleep 0.02; done"
        argv = ["srun", f"--jobid={allocation}", "-n1", "-G1", "sh", "-c", task]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        steps.append(step := subprocess.Popen(argv, env=site.env, text=True, **pipes))
        return step.stdout.readline().split()

    steps = []
    try:
        assert [start("a"), start("b")] == [["0", site.gpus[0]], ["1", site.gpus[1]]]
        site.restart("controller")
        site.wait_ready(2)
        assert "temporarily" in start("c")
        assert shell(f"srun --jobid={allocation} --overlap -n1 -G2 printenv SLURM_STEP_ID").stdout == "2\n"
        Path("go-b").touch()
        assert any(line.split() == ["3", site.gpus[1]] for line in steps[2].stdout)
        Path("go-a").touch()
        Path("go-c").touch()
        assert [step.wait() for step in steps] == [0, 0, 0]
    finally:
        for step in steps:
            step.kill()
            step.communicate()


def test_a_step_that_can_never_fit_is_refused(allocation, shell):
    assert "More processors requested" in shell(f"srun --jobid={allocation} -n9 true", status=1).stderr


def test_srun_starts_a_step_in_any_job_unless_slurms_variable_is_unset(sbatch, client, site):
    script = "unset SLURM_JOB_ID SLURM_JOBID; srun -Q printenv SLURM_JOB_ID"
    plain = client.submit(["sh", "-c", script], output="plain", env=site.env).id
    batch = sbatch("-W -o batch --wrap", script)
    client.wait(plain)
    assert int(Path("plain").read_text()) == plain
    assert int(Path("batch").read_text()) > batch


def test_salloc_ends_its_job_as_its_command_ends(shell, client):
    done = shell("salloc -N2 sh -c 'srun -l printenv SLURMD_NODENAME | sort; exit 6'", status=6)
    assert done.stdout == "0: n1\n1: n2\n"
    assert client.job(int(done.stderr.split()[-1])).exit_code == 6


def test_salloc_outlives_its_job_unless_it_is_to_signal_its_command(site, client):
    argv = ["salloc", "--kill-command=TERM", "sleep", "600"]
    with subprocess.Popen(argv, env=site.env, stderr=subprocess.PIPE, text=True) as salloc:
        client.cancel(next(line for line in salloc.stderr if "Granted" in line).split()[-1])
        assert "has been revoked" in salloc.stderr.read()
    assert salloc.returncode == 143


@pytest.mark.parametrize("command", ["srun -I true", "salloc -I --no-shell"])
def test_a_job_that_cannot_start_at_once_is_given_up(allocation, shell, client, command):
    assert "Requested nodes are busy" in shell(command, status=1).stderr
    assert [job.id for job in client.jobs()] == [allocation]


PMI_CLIENT = r"""
ask() { echo "cmd=$1" >&$PMI_FD; read -r reply <&$PMI_FD; }
ask "init pmi_version=1 pmi_subversion=1"
[ "$PMI_RANK" != "$1" ] || exit 3
ask "put kvsname=any key=k$PMI_RANK value=v$PMI_RANK"
ask barrier_in
ask "get kvsname=any key=k$(((PMI_RANK + 1) % PMI_SIZE))" && printf %s "${reply##*value=} "
ask "get kvsname=any key=PMI_process_mapping" && echo "${reply##*value=}"
ask finalize
"""


def test_the_tasks_of_an_mpi_program_find_each_other_or_end_together(shell):
    Path("rank.sh").write_text(PMI_CLIENT)
    done = shell("srun -N2 --ntasks-per-node=2 -l bash rank.sh | sort")
    assert done.stdout.splitlines() == [f"{rank}: v{(rank + 1) % 4} (vector,(0,2,2))" for rank in range(4)]
    assert "task 0: Terminated" in shell("srun -n2 bash rank.sh 1", status=143).stderr


def test_the_second_version_of_pmi():
    def ask(rank, text):
        for byte in f"{len(text):<6}{text}".encode():
            pmi.take(rank, bytes([byte]))

    sent = []
    pmi = Pmi("7.0", [0, 0], lambda rank, data: sent.append((rank, data[6:].decode())), lambda: sent.clear())
    for rank in (0, 1):
        pmi.take(rank, b"cmd=init pmi_version=2 pmi_subversion=0\n")
    ask(1, "cmd=info-getnodeattr;key=a;wait=TRUE;")
    ask(1, "cmd=kvs-fence;")
    assert len(sent) == 2
    ask(0, "cmd=info-putnodeattr;key=a;value=x;;y;")
    assert sent[2] == (1, "cmd=info-getnodeattr-response;rc=0;found=TRUE;value=x;;y;")
    ask(0, "cmd=kvs-fence;")
    assert sorted(sent[4:]) == [(rank, "cmd=kvs-fence-response;rc=0;") for rank in (0, 1)]
    ask(0, "cmd=abort;isworld=TRUE;")
    assert sent == []


def test_a_cancelled_jobs_tasks_do_not_get_sigterm_again_from_srun(sbatch, client):
    Path("count.py").write_text(
        "import signal\n"
        "signal.pthread_sigmask(signal.SIG_BLOCK, [15])\n"
        "terms = open('terms', 'wb', 0)\n"
        "while signal.sigwait([15]): terms.write(b'x')\n"
    )
    job = sbatch("-o out --wrap", f"srun {sys.executable} count.py")
    wait_until(Path("terms").exists)
    client.cancel(job)
    client.wait(job)
    assert Path("terms").read_text() in ("x", "")  # on a slow machine, SIGKILL may come before it writes


@pytest.mark.skipif(not shutil.which("ompi_info"), reason="needs Open MPI")
def test_mpirun_starts_its_daemons_through_srun(sbatch):
    """One host, since two daemons on one machine race for their folder."""
    settings = "--mca plm slurm --mca ras_base_launch_orted_on_hn 1 --mca oob_tcp_if_include lo"
    mpirun = f"mpirun --allow-run-as-root --bind-to none {settings}"
    sbatch("-W -o out -e err -w n2 -n3 --wrap", f"{mpirun} printenv SLURM_STEP_ID")
    assert Path("out").read_text().split() == ["0"] * 3


def test_a_step_that_cannot_find_the_cluster_does_not_blame_the_job_id(shell, tmp_path):
    said = shell(f"XCE_DIR={tmp_path}/none srun --jobid=7 true", status=1).stderr
    assert f"job 7: no cluster is running in {tmp_path}/none" in said


def test_what_a_job_used_goes_with_its_step_if_that_is_all_it_ran(shell):
    shell(f"srun -J alone {sys.executable} -c 'sum(range(1_000_000))'")
    job, step = shell("sacct -nP --name alone -o totalcpu").stdout.split()
    assert job == step != "00:00:00"


def test_a_missing_input_file_leaves_no_job(shell, client):
    assert "missing: No such file" in shell("srun -i missing true", status=1).stderr
    assert client.jobs() == []
