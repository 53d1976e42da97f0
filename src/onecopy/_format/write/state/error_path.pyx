"""Where in the user's data the writer is, and the errors that name that place."""

cimport cython

from onecopy._util.messages import attribute_step, item_step, path_text, type_text
from onecopy.errors import TooDeepError, UnstorableError


@cython.final
cdef class ErrorPath:
    """The path from the root to the value being written, such as `rows[3].label`. It also limits the depth."""

    def __cinit__(self):
        self.verb = "share"
        self.remedy = "or leave the attribute that holds it private with share(..., keep=[name])"

    cdef str text(self):
        cdef Step step
        cdef int level
        steps = []
        for level in range(1, self.depth + 1):
            step = self.steps[level]
            if step.move >= 0:
                steps.append(f"[{step.move}]")
            elif step.move == INTO_ITEM:
                steps.append(item_step(<object>step.name))
            elif step.move == INTO_ATTRIBUTE:
                steps.append(attribute_step(<object>step.name))
            elif step.move == INTO_KEY:
                steps.append(".keys()")
        return self.root + path_text(steps)

    cdef int refuse(self, obj, str reason, cause=None) except -1:
        """Raise an UnstorableError for `obj`, which lies at this path."""
        raise UnstorableError(
            f"Cannot {self.verb} {self.text()}, of type {type_text(obj)}: {reason}, {self.remedy}. Nothing was changed."
        ) from cause

    cdef int refuse_depth(self, obj) except -1:
        raise TooDeepError(
            f"Cannot {self.verb} {self.text()}, of type {type_text(obj)}: it is nested more than {<int>MAX_DEPTH} "
            f"levels deep, which is the limit. Flatten it, {self.remedy}. Nothing was changed."
        )

    cdef int refuse_stack(self, obj) except -1:
        raise TooDeepError(
            f"Cannot {self.verb} {self.text()}, of type {type_text(obj)}: it is nested too deep for this thread's "
            "stack. Raise threading.stack_size(), or flatten it. Nothing was changed."
        )

    cdef int refuse_change(self, obj) except -1:
        self.steps[self.depth].move = INTO_STATE
        return self.refuse(obj, "it changed while it was being read. Stop the thread or hook that edits it")
