//! A small Ethereum chain for txpoold to run on: revm and a block store.
