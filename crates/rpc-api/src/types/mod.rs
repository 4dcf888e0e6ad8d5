//! The shapes of arguments and replies. Quantities are hex.

mod arguments;
mod feed;
mod payments;
mod pool;
mod status;
mod survey;

pub use self::arguments::{BestOptions, EventFilter, PageCursor, Query, RawTransaction};
pub use self::feed::{EventPage, EventQuery, FeedGap, WebhookBody};
pub use self::payments::{ExportLine, ExportPage, ExportedSend, ExportedVersion, SendRequest};
pub use self::pool::{
    ByNonce, BySender, CatchUp, Counts, Detailed, Health, Listed, Page, Removal, Removals,
    Sections, SyncProgress, Syncing, UpstreamHealth,
};
pub use self::status::{
    AccountStatus, Blocker, Delivery, ErrorData, Event, Gap, Name, Replacement, StateName,
    Suggested, TxState, TxStatus, Wei,
};
pub use self::survey::{FeeBand, Overview, StuckAccount, StuckPage, StuckQuery};
