//! lock-macros
