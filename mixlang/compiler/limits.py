"""Size limits. Each is far above real use, and is checked before the work that it bounds."""

MAX_EXPRESSION_DEPTH = 100  # nesting of an expression, with definitions substituted
MAX_NODE_COUNT = 50_000  # numbers, names and operations in a model, with definitions substituted
MAX_WRAPPERS = 8  # around one distribution
MAX_CODED_COEFFICIENTS = 2_000  # coefficients that one term expands to
MAX_TERMS = 20_000  # terms of all predictors, multiplied out
MAX_MULTIVARIATE_SIZE = 100  # entries of one MVNormal
MAX_CATEGORIES = 500  # of a categorical or ordinal outcome
MAX_POLYNOMIAL_LEVELS = 95  # levels under `coding(poly)`, as in R
MAX_DESIGN_CELLS = 250_000_000  # rows times the columns that are computed, such as codings and products
MAX_PARAMETER_ELEMENTS = 20_000_000  # scalar elements of all parameters
MAX_LAG = 24  # autoregressive or moving-average coefficients of one residual structure
