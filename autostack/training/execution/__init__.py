"""Parallel task execution under time and memory limits, with fault isolation and checkpoints."""
