"""A regular package, so that it takes precedence over one of this name that a dependency installs."""
