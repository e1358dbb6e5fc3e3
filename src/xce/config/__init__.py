"""The TOML file that describes a cluster, live or simulated, to and from the core's values."""
