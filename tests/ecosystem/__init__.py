"""Other people's dataset classes, plain and under `onecopy run`. `make test-ecosystem` runs these."""
