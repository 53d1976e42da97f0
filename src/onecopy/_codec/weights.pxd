# The weights, as scale.pyx measures them, at which values are treated differently.

cdef enum:
    LARGE = 64 << 10  # items that average more are collections in turn
    GIANT = 4 << 20  # an item of more is lazy alone
    MANY = 1024  # a list or dict of so many is large, however light
    FEW = 32  # a container of no more items holds named parts, rather than records
