"""The reasons, known before any sample is read, for which a job could tell that a part has moved."""

import ast
import os
from functools import partial
from types import CodeType, FunctionType
from typing import Any

from onecopy._run.other_code import need_of_a_builtin
from onecopy._run.parts import Part, is_strided
from onecopy._run.report import OVERRIDE
from onecopy._run.source_checks import TELLING_NAMES, NamedUses, Uses, binds, parameters_in, tree_of
from onecopy._run.subject import Subject, innermost
from onecopy._share.arrays.array_types import is_array_type
from onecopy._share.plan.user_code import is_users
from onecopy._share.plan.verdicts import Plan
from onecopy._util.bytecode import names_in


def why_risky(part: Part, subject: Subject, plan: Plan) -> str | None:
    is_sent = subject.is_pickled and not part.is_variable
    if is_sent and part.has_tensors and (subject.loader is None or subject.loader.persistent_workers):
        return "torch lets a tensor's receivers see each other's writes, and a shared copy would not"
    codes = _users_code(plan) if subject.tasks else []
    if is_sent and part.has_overlap and (place := _write_to(part, subject, codes)):
        return f"its views overlap, and {place} may write to them"
    if is_sent and subject.tasks and not part.has_overlap and any(map(is_strided, _values_of(part, plan))):
        return "pickle gives each task a contiguous copy, whose sums may round otherwise"
    if all(map(is_array_type, part.keys.values())):
        return None
    if reason := next(filter(None, (_risk_in_task(code, part, subject) for code in codes)), None):
        return reason
    if found := need_of_a_builtin(part):
        return f"{_place(*found)} may need a real list, dict or set; {OVERRIDE}"
    return None


def _risk_in_task(code: CodeType, part: Part, subject: Subject) -> str | None:
    place, tree = partial(_place, code.co_filename), tree_of(code)
    if tree is None:
        is_safe = TELLING_NAMES.isdisjoint(names_in(code))
        return None if is_safe else f"{place(code.co_firstlineno)} may need a real list, and has no source"
    if line := Uses.of_all_inputs(tree).first_need_of_a_builtin():
        return f"{place(line)} may need a real list, dict or set, and a task cannot be tried out"
    is_read_by_each_task = subject.is_pool and part.is_variable and not binds(tree, part.path)
    if is_read_by_each_task and (line := NamedUses(tree, {part.path}).first_loop()):
        return f"{place(line)} loops over it in a task, which would be slow; {OVERRIDE}"
    return None


def _values_of(part: Part, plan: Plan) -> list[Any]:
    return [visit.value for visit in plan.moves if id(visit.value) in part.keys]


def _users_code(plan: Plan) -> list[CodeType]:
    return [
        each.__code__ for each in plan.reads.code.values() if type(each) is FunctionType and is_users(each)
    ]


def _place(path: str, line: int) -> str:
    return f"{os.path.basename(path)}, line {line},"


def _write_to(part: Part, subject: Subject, codes: list[CodeType]) -> str | None:
    """A place that may write to an argument, in a task or in any function that a task may pass it to."""
    name = part.path.partition(".")[0].partition("[")[0]
    tasks = (each.__code__ for each in map(innermost, subject.tasks) if type(each) is FunctionType)
    own = [code for code in tasks if name in code.co_varnames]
    is_passed_on = not own
    for code in own:
        uses = Uses(tree_of(code) or ast.Pass(), {name})
        if line := uses.first_write():
            return _place(code.co_filename, line)
        is_passed_on |= uses.is_passed_on()
    for code in codes:
        if (tree := tree_of(code)) is None:
            return _place(code.co_filename, code.co_firstlineno)
        if is_passed_on and code not in own and (line := Uses(tree, parameters_in(tree)).first_write()):
            return _place(code.co_filename, line)
    return None
