"""The one table of the options of sbatch, salloc and srun, and the variables that give their defaults."""

from typing import Final

from xce.slurm.commands.program import Failure
from xce.slurm.commands.syntax import Option, Options, Syntax, ignored, refused

_NO_TOPOLOGY: Final = "a slot is any CPU of a host, and no task is bound to one"
_ALL: Final = "sbatch salloc srun"

TABLE: Final[dict[str, list[Option]]] = {  # by the commands that have them
    _ALL: [
        Option("-n --ntasks=N", "Tasks. Without -N, they go on as many hosts as it takes"),
        Option("-c --cpus-per-task=N", "Slots for each task"),
        Option("-N --nodes=MIN[-MAX]", "Hosts. Given a range, as many as are free at submission"),
        Option("--use-min-nodes", "Given a range of hosts, the fewest that could hold the job"),
        Option("--ntasks-per-node --tasks-per-node=N", "Tasks on each host"),
        Option("--mincpus=N", "At least so many slots on each host"),
        Option("-O --overcommit", "All the tasks on a host share the slots of one task"),
        Option("--mem=SIZE", "Memory on each host; 0 is all of it"),
        Option("--mem-per-cpu=SIZE", "Memory for each slot"),
        Option("--mem-per-gpu=SIZE", "Memory for each GPU"),
        Option("--gres=LIST", "gpu[:MODEL][:N], or NAME[:N] of a host's own resource, on each host"),
        Option("-G --gpus=[MODEL:]N", "GPUs in all, rounded up to as many on each host"),
        Option("--gpus-per-node=[MODEL:]N", "GPUs on each host"),
        Option("--gpus-per-task=[MODEL:]N", "GPUs for each task, which sees only its own"),
        Option("--cpus-per-gpu=N", "Slots for each GPU"),
        Option("--ntasks-per-gpu --ntasks-per-tres=N", "Tasks for each GPU"),
        Option("--gpu-bind=HOW", "none, per_task:N or single:N. closest is ignored, and the rest refused"),
        Option("--exclusive[=WHO]", "Whole hosts; for a step, --exact. With user or mcs it is ignored"),
        Option("-C --constraint=FEATURES", "Hosts' attributes, with & , | and parentheses; no counts"),
        Option("-w --nodelist=HOSTS", "These hosts. A job gets no others"),
        Option("-F --nodefile=FILE", "Likewise, from a file"),
        Option("-x --exclude=HOSTS", "None of these hosts"),
        Option("-L --licenses=NAME[:N]", "Resources of the whole cluster"),
        Option("--reservation=NAME", "Only on that reservation's hosts, and from its start"),
        Option("-m --distribution=HOW", "block, cyclic or plane=N, over hosts. arbitrary is refused"),
        Option("-t --time=TIME", "M, M:S, H:M:S, D-H, D-H:M or D-H:M:S, rounded up to minutes"),
        Option("-p --partition=QUEUES", "The queue; with a,b, the first to have room"),
        Option("-A --account=PROJECT", "The project that it counts against"),
        Option("-q --qos=QOS", "Its quality of service"),
        Option("-J --job-name=NAME", "What listings call it"),
        Option("--comment=TEXT", "Its first 1,024 characters are kept for listings"),
        Option("--wckey=KEY", "Kept for listings"),
        Option("--nice[=N]", "Lower its priority by N, or by 100"),
        Option("--priority=N", "Its priority within its queue"),
        Option("-b --begin=TIME", "Start no sooner than 18:00, noon, now+1hour, tomorrow or a date"),
        Option("-d --dependency=LIST", "after, afterok, afternotok, afterany, aftercorr, singleton; , or ?"),
        Option("-H --hold", "Stay pending until it is released"),
        Option("--signal=[B:]SIGNAL[@S]", "Warn its steps (B: its script) S seconds before its limit"),
        Option("--mail-type=TYPES", "END, FAIL and TIME_LIMIT, sent by `mail`. Others are ignored"),
        Option("--mail-user=ADDRESS", "Who gets that mail"),
        Option("-D --chdir=FOLDER", "Where it runs"),
        Option("-M --clusters --cluster=NAME", "Only xce or all"),
        Option("-Q --quiet", "Print only errors and warnings"),
        Option("-v --verbose", "Also print what is asked of XCE"),
        *ignored(
            _NO_TOPOLOGY,
            *("--hint=HINT", "--threads-per-core=N", "--cores-per-socket=N", "--sockets-per-node=N"),
            *("-B --extra-node-info=S:C:T", "--ntasks-per-core=N", "--ntasks-per-socket=N"),
            *("-S --core-spec=N", "--thread-spec=N", "--mem-bind=HOW", "--gres-flags=FLAGS"),
        ),
        *ignored(
            "XCE chooses among the hosts that fit",
            *("--contiguous", "--switches=N", "--spread-job", "--prefer=FEATURES", "--network=TYPE"),
            *("--delay-boot=MINUTES", "--cluster-constraint=LIST", "--mcs-label=LABEL"),
        ),
        *ignored("XCE leaves clocks and power alone", "--cpu-freq=HZ", "--gpu-freq=HZ", "--power=FLAGS"),
        *ignored("XCE records only CPU time and peak memory", "--acctg-freq=TIMES", "--profile=WHAT"),
        *ignored("the job keeps its whole time limit", "--time-min=TIME"),
        *ignored("no two jobs share a slot", "-s --oversubscribe"),
        *ignored("XCE does not know hosts' disks; ask with --gres for a site's resource", "--tmp=SIZE"),
        *ignored("a job ends when it loses a host", "-k --no-kill[=off]"),
        *refused("hosts have no sockets; use --gpus-per-node", "--gpus-per-socket=N"),
        *refused("a job waits until it starts or is cancelled", "--deadline=TIME"),
        *refused("a job runs as whoever submits it", "--uid=USER", "--gid=GROUP", "--context=LABEL"),
        *refused("start the container in the job's command", "--container=BUNDLE"),
        *refused("there are no burst buffers", "--bb=SPEC", "--bbf=FILE"),
        *refused("XCE restarts no host", "--reboot"),
    ],
    "sbatch srun": [
        Option("-o --output=FILE", "With %j, %J, %A, %a, %x, %u, %N, %n, %s, %t and widths such as %4a"),
        Option("-e --error=FILE", "Likewise, for standard error"),
        Option("-i --input=FILE", "Standard input; for srun also all, none or a task's number"),
        Option("--open-mode=MODE", "append or truncate"),
        Option("--export=LIST", "ALL, NONE, and NAME or NAME=VALUE"),
        Option("--propagate[=LIMITS]", "The soft limits that it takes along: ALL, NONE or some"),
        Option("--test-only", "Check it and say when it would start, but submit nothing"),
    ],
    "sbatch salloc": [
        Option("--get-user-env[=TIME]", "Start from the variables of a login shell on this machine"),
        Option("--wait-all-nodes=0|1", "Changes nothing: a job's hosts are ready when it starts"),
    ],
    "salloc srun": [
        Option("-I --immediate[=S]", "Give up unless it starts within a second, or S"),
        *refused("XCE forwards no display", "--x11[=WHERE]"),
    ],
    "sbatch": [
        Option("-a --array=INDICES", "1-100, 0-90:10 or 1,5,20-30, and %10 for ten at a time"),
        Option("--wrap=LINE", "A line of shell, in place of a script"),
        Option("--export-file=FILE", "Its whole environment, as NUL-separated NAME=VALUE"),
        Option("--requeue", "Run it again if it is preempted or loses a host; the default"),
        Option("--no-requeue", "Never run it again"),
        Option("--kill-on-invalid-dep=yes|no", "XCE always does as with yes; no is ignored"),
        Option("--ignore-pbs", "Do without what #PBS and #BSUB lines ask, which are otherwise refused"),
        Option("--parsable", "Print the id alone"),
        Option("-W --wait", "Return when it ends, with its exit code"),
        *refused("the script runs on the job's first host", "--batch=FEATURES"),
    ],
    "salloc": [
        Option("--no-shell", "Run no command, and leave the job until it is cancelled"),
        Option("-K --kill-command[=SIGNAL]", "Signal the command when the job is ended"),
        Option("--bell", "Ring the terminal's bell when the job starts"),
        Option("--no-bell", "The default"),
    ],
    "srun": [
        Option("--jobid=ID", "Run a step of this job"),
        Option("--exact", "SLURM_CPUS_ON_NODE counts the step's slots only"),
        Option("--whole", "It counts all of the job's on that host; the default without -c"),
        Option("--overlap", "Share slots and GPUs with other steps, and wait for none"),
        Option("-r --relative=N", "Pass over the job's first N hosts"),
        Option("--pty", "Give task 0 a terminal. Implies --overlap"),
        Option("-l --label", "Put the task's number before each line"),
        Option("-u --unbuffered", "Pass on output without waiting for whole lines"),
        Option("-K --kill-on-bad-exit[=0|1]", "End all tasks when one fails"),
        Option("-W --wait=S", "End all tasks S seconds after the first has ended"),
        Option("--multi-prog", "The command is a file that gives each task its own"),
        Option("-E --preserve-env", "Leave SLURM_NTASKS and SLURM_NNODES as they are"),
        Option("-X --disable-status", "Changes nothing: the first Ctrl-C goes to the tasks"),
        Option("--quit-on-interrupt", "Likewise"),
        Option("--cpu-bind --cpu_bind=HOW", "none or quiet. The rest is ignored"),
        Option("--mpi=TYPE", "pmi2, which is the default for several tasks, none or list. pmix is refused"),
        *ignored(_NO_TOPOLOGY, "--accel-bind=HOW"),
        *ignored(
            "it tunes Slurm's own daemons",
            *("-T --threads=N", "--msg-timeout=S", "--slurmd-debug=LEVEL"),
            *("--debugger-test", "--interactive"),
        ),
        *refused(
            "run it in the job's script or command",
            *("--prolog=FILE", "--epilog=FILE", "--task-prolog=FILE", "--task-epilog=FILE"),
        ),
        *refused(
            "put the program where every host can read it",
            *("--bcast[=PATH]", "--bcast-exclude=PATHS", "--compress[=TYPE]", "--send-libs[=yes|no]"),
        ),
        *refused("a job has one shape, and no components", "--het-group --pack-group=N"),
        *refused("every task belongs to a job", "-Z --no-allocate"),
        *refused("XCE hands out no ports", "--resv-ports[=N]"),
    ],
}

_VARIABLES: Final = {
    _ALL: """account acctg-freq bb=BURST_BUFFER clusters constraint core-spec cpus-per-gpu delay-boot
        exclusive gpu-bind gpu-freq gpus gpus-per-node gpus-per-task gres gres-flags hint mem=MEM_PER_NODE
        mem-bind mem-per-cpu mem-per-gpu network no-kill overcommit partition power profile qos reservation
        signal spread-job thread-spec threads-per-core time=TIMELIMIT use-min-nodes wckey""",
    "sbatch": """array=ARRAY_INX batch container distribution error export get-user-env ignore-pbs input
        job-name no-requeue open-mode output requeue wait wait-all-nodes""",
    "salloc": "bell container immediate kill-command=KILL_CMD no-bell wait-all-nodes",
    "srun": """chdir=REMOTE_CWD cpu-bind dependency distribution error=STDERRMODE exact export=EXPORT_ENV
        immediate input=STDINMODE job-name jobid=JOBID jobid=JOB_ID kill-on-bad-exit=KILL_BAD_EXIT
        label=LABELIO mpi=MPI_TYPE nodes=NNODES nodes=JOB_NUM_NODES ntasks=NPROCS ntasks ntasks-per-gpu
        ntasks-per-node open-mode output=STDOUTMODE overlap prolog epilog task-prolog task-epilog
        unbuffered=UNBUFFEREDIO wait cpus-per-task=SRUN_CPUS_PER_TASK export=SRUN_EXPORT_ENV""",
}

NO_COMPONENTS: Final = "heterogeneous jobs are not supported by XCE; submit each component as a job"
MEMORY: Final = ("mem", "mem-per-cpu", "mem-per-gpu")
GPUS: Final = ("gres", "gpus", "gpus-per-node", "gpus-per-task")


def syntax_of(program: str, usage: str) -> Syntax:
    options = [option for programs, some in TABLE.items() if program in programs.split() for option in some]
    variables = f"{_VARIABLES[_ALL]} {_VARIABLES[program]}"
    return Syntax(program, usage, *options, variables=variables, runs_command=True)


def layered(*layers: Options) -> Options:
    """Merge options. A later layer's replace an earlier one's, and also those that they exclude."""
    merged: Options = {}
    for layer in layers:
        if len(layer.keys() & MEMORY) > 1:
            raise Failure("--mem, --mem-per-cpu, and --mem-per-gpu are mutually exclusive.", fatal=True)
        for name, value in layer.items():
            for group in (MEMORY, ("requeue", "no-requeue"), ("nodelist", "nodefile"), ("exact", "whole")):
                for other in group if name in group else ():
                    merged.pop(other, None)
            merged[name] = value
    return merged
