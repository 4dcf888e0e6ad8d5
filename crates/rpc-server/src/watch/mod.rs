//! Subscriptions and polling filters. Each is a position in the service's event stream and a
//! [`Topic`] that turns events into notices, so neither piles up while it waits and neither can skip.

mod feed;
mod filters;
mod logs;
mod notices;
mod pages;
mod rendered;
mod subscriptions;
mod watchers;

pub(crate) use self::feed::Topic;
pub(crate) use self::subscriptions::no_such_subscription;
pub(crate) use self::watchers::Watchers;
