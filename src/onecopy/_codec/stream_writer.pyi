from onecopy._codec.writer import Writer

class StreamWriter(Writer):
    def describe_work(self, verb: str, way_out: str) -> None: ...
