"""The reader for Parquet and Arrow's IPC files. It encodes rows straight from Arrow's buffers."""
