"""Name resolution. These passes read the names of the columns, but no values."""
