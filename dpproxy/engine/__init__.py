"""One statement, from its text to its rows. `answer.py` holds the path."""
