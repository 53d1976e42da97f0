"""audit(): predicts what a dataset will cost in workers and ranks."""
