"""Carries batches from DataLoader workers in one piece."""
