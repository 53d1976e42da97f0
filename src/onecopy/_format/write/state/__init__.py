"""The tables that a writer keeps while it writes."""
