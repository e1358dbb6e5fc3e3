"""Stand-ins for Slurm's commands. Each is the module of its name, with `main(argv)` for its exit status.

They start as fast as `xce submit` only as long as they import neither click nor the readers of histories.
"""

COMMANDS = (
    *("sbatch", "srun", "salloc", "squeue", "scancel", "sacct", "sinfo", "scontrol"),
    *("sacctmgr", "sshare", "sprio"),
)
CLUSTER = "xce"  # its name, wherever Slurm has one
NORMAL = "normal"  # the QOS that Slurm always has
VERSION = "22.05.8"  # the Slurm that they behave like
