"""`onecopy run` and enable(): shares a job's data when its workers start, if a check finds no difference."""
