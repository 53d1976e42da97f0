cdef enum:
    HEAD = 2  # numbers of a layout before the slots

cpdef tuple members_and_layout(members)
cpdef object new_set(cls)
cpdef object fill_set(empty, members, layout, int times_copied=*)
