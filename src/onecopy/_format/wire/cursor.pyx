"""The error for damaged data, which the inline readers of cursor.pxd raise through `damaged`."""

from onecopy.errors import DamagedError


cdef int damaged(Cursor* cursor, str what) except -1:
    raise DamagedError(
        f"The shared data is damaged near byte {cursor.at - cursor.start:,}: {what}. Make it again from its source."
    )
