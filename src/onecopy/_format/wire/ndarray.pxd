from libc.stdint cimport int64_t, uint8_t

from onecopy._format.wire.array_layout cimport Layout

cdef int64_t plain_itemsize(dtype) noexcept
cdef object dtype_of(array)
cdef object base_of(array)
cdef bint owns_data(array) noexcept
cdef const uint8_t* describe(array, Layout* layout) except? NULL
cdef object view_on(const Layout* layout, dtype, const uint8_t* lowest, owner)
cdef object copy_of(Layout* layout, dtype, const uint8_t* lowest)
cdef object scalar_from(const uint8_t* data, dtype)
cdef void scalar_into(scalar, uint8_t* target) noexcept
