"""The network side: listening, logging in, and relaying each session to the mirror."""
