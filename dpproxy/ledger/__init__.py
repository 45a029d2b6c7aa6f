"""Roles, budgets, debits and stored releases, in plain tables of schema dpproxy."""
