"""One `Family` subclass for each distribution. The registry imports every module of this package."""
