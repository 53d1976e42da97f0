"""Shares the large arrays that each rank loads into variables and reads with no loader.

The moment is the first loop after `np.load` or `torch.load`, by when the array has been converted.
"""

import sys
import threading
from collections.abc import Callable
from types import FrameType

from _onecopy_startup.patches import LOADED_ARRAY
from onecopy._hooks import module_of
from onecopy._launch.ranks import may_have_siblings
from onecopy._os.line_events import call_at_line
from onecopy._run import report
from onecopy._run.sharing import share_checked
from onecopy._run.source_checks import Uses, file_of, loop_lines_in, tree_of
from onecopy._run.subject import Subject
from onecopy._share.arrays.dense import as_dense
from onecopy._share.plan import variables
from onecopy._util.bytecode import is_user_module


def after_load(caller: FrameType, share: Callable[[FrameType], None]) -> None:
    is_free_to_trace = sys.gettrace() is None and threading.current_thread() is threading.main_thread()
    if is_free_to_trace and is_user_module(module_of(caller)) and may_have_siblings():
        lines = {frame.f_code: _later_loops(frame) for frame in variables.stack_from(caller)}
        if any(lines.values()):
            call_at_line(caller, lambda frame: frame.f_lineno in lines.get(frame.f_code, ()), share)


def _later_loops(frame: FrameType) -> set[int]:
    if not is_user_module(module_of(frame)):
        return set()
    own = {line for _, _, line in frame.f_code.co_lines() if line is not None and line > frame.f_lineno}
    return own & loop_lines_in(file_of(frame.f_code))


def share_variables(frame: FrameType) -> None:
    if (subject := _subject_of(frame)) is not None:
        outcome = share_checked(subject, explains=False)
        if outcome.moved or outcome.stays:
            report.say(subject.title, outcome.clauses())


def _subject_of(frame: FrameType) -> Subject | None:
    """The large arrays that the rest of the function does not write to."""
    subject, tree = Subject(f"Arrays of {frame.f_code.co_name}", has_ranks=True), tree_of(frame.f_code)
    found = variables.variables_of(frame) if variables.is_function(frame) else frame.f_locals
    for name, value in found.items():
        dense = as_dense(value)
        is_large = dense is not None and dense.array.nbytes >= LOADED_ARRAY
        if is_large and tree is not None and Uses(tree, [name]).first_write(frame.f_lineno) is None:
            subject.add(name, value)
    return subject if vars(subject.roots) else None
