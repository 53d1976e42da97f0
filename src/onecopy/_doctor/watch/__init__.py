"""`onecopy watch`: samples a running job, and diagnoses it."""
