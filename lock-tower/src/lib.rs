//! lock-tower
