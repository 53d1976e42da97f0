from onecopy._os.file_ranges import RangeLocks

class SocketLocks(RangeLocks):
    def __init__(self, segment_name: str) -> None: ...
