//! The running pool of txpoold: intake, journal, events, fates and relay.
