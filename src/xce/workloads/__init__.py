"""Readers of job histories and cluster descriptions, all producing one `Workload`."""
