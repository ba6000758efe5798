"""The array graph, with its simplification and automatic differentiation."""
