"""Drivers that need no cluster: replay, verification, simulation and the debugger."""
