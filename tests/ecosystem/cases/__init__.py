"""The rows of the table, by field. Each imports its library only when it runs, and none imports onecopy."""

from ecosystem.case import CASES
from ecosystem.cases import arrays, graphs, language, medical, recommenders, speech, tables, vision

__all__ = ["CASES", "arrays", "graphs", "language", "medical", "recommenders", "speech", "tables", "vision"]
