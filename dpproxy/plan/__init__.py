"""The typed plan of a statement, and everything decided from it. No I/O."""
