"""The policy file, and the catalog that comes of holding it against the database."""
