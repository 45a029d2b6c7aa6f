"""The mirror: a PostgreSQL with the exposed tables' definitions and none of their rows."""
