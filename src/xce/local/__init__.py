"""A whole cluster on one machine: the supervisor behind `xce up` and `xce down`."""
