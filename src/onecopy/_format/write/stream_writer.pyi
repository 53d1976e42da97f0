from onecopy._format.write.store_writer import StoreWriter

class StreamWriter(StoreWriter):
    def describe_work(self, verb: str, remedy: str) -> None: ...
