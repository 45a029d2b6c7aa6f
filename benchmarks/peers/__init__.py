"""Other private SQL systems. Each runs as a worker process in an environment of its own."""
