"""The TOML file that describes a cluster, live or simulated."""
