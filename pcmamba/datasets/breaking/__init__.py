"""Virtual breaking: made-up figures, their pieces, and things that are no part of a statue."""
