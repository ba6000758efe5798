"""Scheduling of an array graph into loops, and emission of their LLVM assembly."""
