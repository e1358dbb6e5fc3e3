"""The Cap'n Proto schemas, and their translation to and from values."""
