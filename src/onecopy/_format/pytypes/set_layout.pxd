cpdef tuple members_and_layout(members)
cpdef object new_set(cls)
cpdef object fill_set(empty, members, layout)
