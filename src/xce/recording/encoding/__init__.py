"""Entries to and from Cap'n Proto: `messages` hold `batches` of `columns`, and `structs` for what is rare."""
