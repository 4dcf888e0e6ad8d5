//! The list of stuck accounts, a page at a time.

use std::sync::Arc;

use crate::context::Context;
use crate::status::{self, AccountStatus};
use crate::survey::{Seniority, Stuck, Survey};
use crate::{obstacles, readers};

/// A listed account has this many of its obstacles and gaps, so that a page stays small.
const LISTED_OBSTACLES: usize = 16;

/// Stuck accounts, oldest first. A page may be short before the end.
#[derive(Debug)]
pub struct StuckPage {
    pub accounts: Vec<(Stuck, AccountStatus)>,
    /// `None` on the last page.
    pub next: Option<Seniority>,
}

pub(crate) async fn page(
    context: &Arc<Context>,
    survey: Arc<Survey>,
    after: Option<Seniority>,
    limit: usize,
) -> StuckPage {
    if survey.stuck.is_empty() {
        return StuckPage { accounts: Vec::new(), next: None };
    }
    let (context, tip) = (context.clone(), obstacles::going_tip(context).await);
    readers::run(move || {
        let rest = &survey.stuck[survey.stuck.partition_point(|it| Some(it.age) <= after)..];
        let page = &rest[..limit.min(rest.len())];
        let accounts = page.iter().filter_map(|stuck| {
            let status = status::of_sender(&context, stuck.address, 0, tip, LISTED_OBSTACLES)?;
            // The survey may be a moment old.
            (!status.obstacles.is_empty()).then_some((*stuck, status))
        });
        let next = page.last().filter(|_| rest.len() > limit).map(|last| last.age);
        StuckPage { accounts: accounts.collect(), next }
    })
    .await
}
