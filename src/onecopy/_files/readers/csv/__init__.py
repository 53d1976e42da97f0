"""The reader for CSV and TSV, which finds the delimiter, the header and the columns' types by itself."""
