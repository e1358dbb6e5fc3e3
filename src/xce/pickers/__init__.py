"""The built-in pickers, and what a picker of your own builds on."""
