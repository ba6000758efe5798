"""The default sampler: nutpie's NUTS on a density that `mixlang.codegen` compiles."""
