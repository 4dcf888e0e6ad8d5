//! Tests of the built binary, through its sockets, its disk and its signals.

mod access;
mod chain_rules;
mod commands;
mod durability;
mod feed;
mod first_answer;
mod following;
mod formats;
mod fuzz;
mod harness;
mod history_bounds;
mod limits;
mod outcomes;
mod passthrough;
mod payments;
mod protocol;
mod relay;
mod rude;
mod sends;
mod settings;
mod spec;
mod streams;
mod stuck;
mod types;
mod upstream_roles;
mod webhooks;
