"""Times mpsarray beside its peers. Run `python -m benchmarks`."""
