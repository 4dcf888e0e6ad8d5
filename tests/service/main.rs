//! Tests of the built binary, through its sockets, its disk and its signals.

mod durability;
mod harness;
mod protocol;
mod sends;
