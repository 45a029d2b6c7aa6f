"""One module a part: `measure` records figures in the results, and `report` turns them into Markdown."""
