"""Why the jobs of a real history waited: `history` is what happened, and `probe` asks the core about it.

`limits`, `outages` and `habits` propose causes for what the core cannot explain, and `inquiry` tries them.
"""
