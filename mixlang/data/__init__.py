"""Files and data frames to a typed `Table`."""
