"""The `onecopy` command."""
