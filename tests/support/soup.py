"""Text that looks like SQL often enough to reach every branch of the router."""

from hypothesis import strategies as st

WORDS = (
    "select", "with", "table", "values", "declare", "cursor", "hold", "for", "explain", "analyze", "copy", "to", "from",
    "stdout", "prepare", "as", "execute", "deallocate", "discard", "all", "set", "local", "dp", "dp.epsilon",
    "dp.budget", "fetch", "begin", "rollback", "into", "update", "delete", "customers", "count(*)",
    "count(*) from customers", "p", "1", "$1", "$0", "(", ")", "[", "]", ",", ".", "=", ";", "*", "'", "'a'", '"', '""',
    "e'\\", "$$", "--", "/*", "*/", "\n", "é",
)  # fmt: skip
OPENINGS = (
    "", "select", "copy", "copy (", "copy customers", "declare p cursor for", "explain", "explain (", "prepare p as",
    "execute p", "execute p (", "set", "set dp.epsilon =", "deallocate", "select count(*) from customers",
)  # fmt: skip
SOUP = st.builds(
    lambda opening, words: " ".join([opening, *words]),
    st.sampled_from(OPENINGS),
    st.lists(st.sampled_from(WORDS), max_size=8),
)
