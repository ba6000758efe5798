"""The public model and fit classes, whose methods delegate to the other packages."""
