"""The mechanisms that make answers private. No I/O but the operating system's randomness."""
