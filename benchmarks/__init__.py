"""mixlang's speed as ratios to its peers in the same run. See docs/performance.md."""
