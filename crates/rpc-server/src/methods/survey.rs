//! The pool's stuck accounts, and the pool at a glance.

use alloy_primitives::{B128, U64, U128};
use pool_service::{Seniority, Service};
use rpc_api::types::{FeeBand, Overview, Sections, StuckAccount, StuckQuery};

use super::listings::page_limit;
use crate::call::Call;
use crate::describe;
use crate::reply::Answer;

const DEFAULT_ACCOUNTS: usize = 100;
const MAX_ACCOUNTS: usize = 1000;

pub(super) async fn stuck(service: &Service, call: &Call, query: StuckQuery) -> Answer {
    let limit = page_limit(query.limit, DEFAULT_ACCOUNTS)?.min(MAX_ACCOUNTS);
    let page = service.stuck(query.cursor.map(seniority_of), limit).await;
    let mut out = call.writer();
    out.json().raw(r#"{"accounts":["#);
    for (index, (stuck, status)) in page.accounts.into_iter().enumerate() {
        let status = describe::account(stuck.address, status);
        let account = StuckAccount { status, received_at: U64::from(stuck.age.received_at) };
        out.json().raw(if index == 0 { "" } else { "," }).value(&account);
        out.pause().await?;
    }
    out.json().raw(r#"],"next":"#).value(&page.next.map(cursor_of)).raw("}");
    Ok(out.finish())
}

pub(super) async fn overview(service: &Service) -> Overview {
    let (survey, recent) = (service.survey().await, service.recent());
    let sizes = recent.sizes().into_iter();
    let (pending, queued) = sizes.map(|it| (U64::from(it.0), U64::from(it.1))).unzip();
    let bands = survey.fee_caps.iter();
    Overview {
        sizes: Sections { pending, queued },
        fee_caps: bands
            .map(|band| FeeBand { from: U128::from(band.from), count: U64::from(band.count) })
            .collect(),
        stuck_accounts: U64::from(survey.stuck.len()),
        events: recent.events().iter().map(describe::event).collect(),
    }
}

fn cursor_of(Seniority { received_at, arrival }: Seniority) -> B128 {
    B128::from(u128::from(received_at) << 64 | u128::from(arrival))
}

fn seniority_of(cursor: B128) -> Seniority {
    let number = u128::from(cursor);
    Seniority { received_at: (number >> 64) as u64, arrival: number as u64 }
}
