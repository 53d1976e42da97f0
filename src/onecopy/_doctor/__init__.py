"""Shows where memory goes: usage(), audit(), `onecopy watch` and `onecopy doctor`."""
