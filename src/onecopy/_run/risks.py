"""The reasons, known before any sample is read, for which a job could tell that a part has moved."""

import os
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import Any

from onecopy._run.parts import Part
from onecopy._run.source_checks import Uses, parameters_in, tree_of
from onecopy._run.subject import Subject
from onecopy._share.arrays.array_types import is_array_type
from onecopy._share.plan.user_code import is_users
from onecopy._share.plan.verdicts import Plan


def why_risky(part: Part, subject: Subject, plan: Plan) -> str | None:
    is_sent = subject.is_pickled and not part.is_variable
    if is_sent and part.has_tensors and (subject.loader is None or subject.loader.persistent_workers):
        return "torch lets a tensor's receivers see each other's writes, and a shared copy would not"
    if not subject.tasks:
        return None
    codes = _users_code(plan)
    if is_sent and part.has_overlap and (place := _write_to(part, subject, codes)):
        return f"its views overlap, and {place} may write to them"
    if not all(map(is_array_type, part.keys.values())):
        for code in codes:
            if (tree := tree_of(code)) and (line := Uses.of_all_inputs(tree).first_need_of_a_builtin()):
                return (
                    f"{_place(code, line)} may need a real list, dict or set, and a task cannot be tried out"
                )
    return None


def _users_code(plan: Plan) -> list[CodeType]:
    return [
        each.__code__ for each in plan.reads.code.values() if type(each) is FunctionType and is_users(each)
    ]


def _place(code: CodeType, line: int) -> str:
    return f"{os.path.basename(code.co_filename)}, line {line},"


def _code_of(function: Any) -> CodeType | None:
    while type(function) in (partial, MethodType):
        function = function.func if type(function) is partial else function.__func__
    return function.__code__ if type(function) is FunctionType else None


def _write_to(part: Part, subject: Subject, codes: list[CodeType]) -> str | None:
    """A place that may write to an argument, in a task or in what that passes it to."""
    name = part.path.partition(".")[0].partition("[")[0]
    own = [code for code in map(_code_of, subject.tasks) if code is not None and name in code.co_varnames]
    pending = [(code, {name}) for code in own] or [(code, set()) for code in codes]
    seen = {code for code, _ in pending}
    while pending:
        code, names = pending.pop()
        if tree := tree_of(code):
            uses = Uses(tree, names or parameters_in(tree))
            if line := uses.first_write():
                return _place(code, line)
            callees = uses.passed_to()
            called = {each for each in codes if each.co_name in callees} - seen
            pending += [(each, set()) for each in called]
            seen |= called
    return None
