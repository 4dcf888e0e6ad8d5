//! Replicas that share their locals through etcd.
//!
//! A send is judged by the replica that gets it, written with a compare-and-set on its sender, and
//! applied by all replicas, that one included, in the order of etcd's watch. Each replica follows the
//! chain and keeps its journal as ever. The one that holds a lease relays, and deletes what is final.

#![cfg(feature = "etcd")]

mod cluster;
mod config;
mod etcd;
mod heights;
mod keys;
mod lead;
mod link;
mod payments;
mod propose;
mod session;

pub use cluster::EtcdCluster;
pub use config::ClusterConfig;
