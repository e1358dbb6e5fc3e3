"""For authors of pickers: a check of the picker contract, to call from a test."""

from xce.testing.contract import check_picker

__all__ = ["check_picker"]
