from onecopy._format.batch.column cimport Column
from onecopy._format.batch.indices cimport Indices

cdef Indices indices_in(Column column)
cpdef Indices indices_of(given)
cdef Column rows_of(container, Indices indices)
