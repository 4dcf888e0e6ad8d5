//! The pool's rules, one story each.

mod attacks;
mod chain;
mod fixture;
mod limits;
mod nonces;
mod queries;
mod reservations;
mod types;
mod validity;
mod waiting;
