"""Tools for testing code that uses mpsarray, and the property tests of mpsarray itself."""
