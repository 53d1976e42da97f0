# Tells recursive code that the C stack is nearly full. A thread may have a far smaller stack than MAX_DEPTH assumes.

cdef extern from *:
    """
    #include <pthread.h>
    #define ONECOPY_SHALLOW 16
    #define ONECOPY_STACK_RESERVE (64 * 1024)
    static __thread char* onecopy_stack_floor;
    static __attribute__((noinline, unused)) int onecopy_stack_is_nearly_full(void) {
        size_t size;
        void* lowest = NULL;
        if (onecopy_stack_floor == NULL) {
            pthread_attr_t attributes;
            if (pthread_getattr_np(pthread_self(), &attributes) == 0) {
                pthread_attr_getstack(&attributes, &lowest, &size);
                pthread_attr_destroy(&attributes);
            }
            onecopy_stack_floor = (char*)lowest + 1;
        }
        return (size_t)((char*)__builtin_frame_address(0) - onecopy_stack_floor) < ONECOPY_STACK_RESERVE;
    }
    #define onecopy_stack_is_low(depth) ((depth) > ONECOPY_SHALLOW && onecopy_stack_is_nearly_full())
    """
    bint stack_is_low "onecopy_stack_is_low"(int depth) nogil
