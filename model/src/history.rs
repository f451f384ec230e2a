//! The documents of `history` and `diff`.
