"""The worker: runs and supervises the processes of jobs."""
