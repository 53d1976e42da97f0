"""The arguments from which pickle makes dates, times and decimals, worked out from Arrow's integers."""

from libc.stdio cimport snprintf
from libc.string cimport memcpy

from onecopy._format.encode.block cimport put_int, put_key
from onecopy._format.encode.buffer cimport append

cdef extern from * nogil:
    ctypedef unsigned long long uint128 "unsigned __int128"

cdef enum:
    FIRST_DAY = -719162  # 0001-01-01, counted from 1970
    LAST_DAY = 2932896  # 9999-12-31
    MOST_DAYS = 999999999  # in a timedelta

cdef int64_t DAY = 86400 * <int64_t>1000000  # microseconds


cdef int out_of_range() except -1 nogil:
    with gil:
        raise OverflowError("a date or a duration is beyond what Python's can hold")


cdef inline int64_t days_in(int64_t ticks, int64_t per_day, int64_t* microseconds) noexcept nogil:
    cdef int64_t rest = ticks % per_day, days = ticks // per_day - (rest < 0)
    rest += per_day if rest < 0 else 0
    microseconds[0] = rest * (DAY // per_day) if per_day <= DAY else rest // (per_day // DAY)
    return days


cdef int put_day(Encoder* encoder, int64_t days) except -1 nogil:
    if not FIRST_DAY <= days <= LAST_DAY:
        out_of_range()
    # In years that start in March, a leap day is the last of its year, of its four years and of its century.
    cdef int64_t day = days - FIRST_DAY + 306
    cdef int64_t century = (4 * day + 3) // 146097
    day -= 146097 * century // 4
    cdef int64_t year = (4 * day + 3) // 1461
    day -= 1461 * year // 4
    cdef int64_t month = (5 * day + 2) // 153
    day -= (153 * month + 2) // 5
    year += 100 * century + (month >= 10)
    cdef uint8_t[4] state = [year >> 8, year & 0xFF, (month + 2) % 12 + 1, day + 1]
    return append(&encoder.out, state, 4)


cdef int put_clock(Encoder* encoder, int64_t microseconds) except -1 nogil:
    cdef int64_t seconds = microseconds // 1000000, rest = microseconds % 1000000
    cdef uint8_t[6] state = [
        seconds // 3600, seconds // 60 % 60, seconds % 60, rest >> 16, rest >> 8 & 0xFF, rest & 0xFF
    ]
    return append(&encoder.out, state, 6)


cdef int put_date(Encoder* encoder, int64_t ticks, int64_t per_day) except -1 nogil:
    cdef int64_t unused
    return put_day(encoder, days_in(ticks, per_day, &unused))


cdef int put_datetime(Encoder* encoder, int64_t ticks, int64_t per_day, int64_t shift) except -1 nogil:
    """`shift` is in microseconds."""
    cdef int64_t microseconds, days = days_in(ticks, per_day, &microseconds)
    days += days_in(microseconds + shift, DAY, &microseconds)
    put_day(encoder, days)
    return put_clock(encoder, microseconds)


cdef int put_time(Encoder* encoder, int64_t ticks, int64_t per_day) except -1 nogil:
    cdef int64_t microseconds
    days_in(ticks, per_day, &microseconds)
    return put_clock(encoder, microseconds)


cdef int put_duration(Encoder* encoder, int64_t ticks, int64_t per_day) except -1 nogil:
    cdef int64_t microseconds, days = days_in(ticks, per_day, &microseconds)
    if not -MOST_DAYS <= days <= MOST_DAYS:
        out_of_range()
    put_int(encoder, days)
    put_int(encoder, microseconds // 1000000)
    return put_int(encoder, microseconds % 1000000)


cdef int put_decimal(Encoder* encoder, const uint8_t* number, int width, int64_t scale) except -1 nogil:
    """Write a number of up to 16 bytes as text such as 1250E-2, from which `Decimal` makes 12.50."""
    cdef bint is_negative = number[width - 1] >> 7
    cdef uint128 value = ~<uint128>0 if is_negative else 0
    cdef char text[80]
    cdef int start = 48
    memcpy(&value, number, width)
    value = ~value + 1 if is_negative else value
    while start == 48 or value:
        start -= 1
        text[start], value = c"0" + <int>(value % 10), value // 10
    text[start - 1], start = c"-", start - is_negative
    cdef int end = 48 + snprintf(text + 48, 32, "E%lld", <long long>-scale)
    return put_key(encoder, <const uint8_t*>text + start, end - start)
