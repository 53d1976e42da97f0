"""`onecopy demo`, and the measured job that the benchmarks use too."""
