"""Study designs, and power analysis by simulation."""
