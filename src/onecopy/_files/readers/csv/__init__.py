"""The reader for CSV and TSV. Arrow parses the rows, and this finds the layout and the columns' types."""
