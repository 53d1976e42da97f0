"""Diagnosis: one finding of `watch`, and the parts in which it is shown."""

from typing import NamedTuple

AUDIT_LINE = "print(onecopy.audit(dataset))"


class Diagnosis(NamedTuple):
    """One finding of the verdict. The fields' names are the keys in `--json`'s output."""

    kind: str
    headline: str
    evidence: str
    advice: str = ""
    line: str = ""  # of code
    place: str = ""  # in the user's script
    command: str = ""  # for a shell, which cures it with no change to the code

    def parts(self) -> list[tuple[str, str, bool]]:
        """What stands under the headline: each label, its text, and whether that is code."""
        parts = [
            ("Evidence", self.evidence, False),
            ("Remedy", self.advice, False),
            ("Run", self.command, True),
            ("Or write" if self.command else "Write", self.line, True),
            ("Near", self.place, True),
        ]
        return [part for part in parts if part[1]]
