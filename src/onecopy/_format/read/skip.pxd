from onecopy._format.read.source cimport Source
from onecopy._format.wire.cursor cimport Cursor

cdef int skip(Source source, Cursor* cursor, int depth) except -1
