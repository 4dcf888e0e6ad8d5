//! The methods that the server answers itself. Any other is offered to the chain's source.

mod admin;
mod chain;
mod pages;
mod send;

use alloy_primitives::{Address, TxHash, U64};
use rpc_api::{RpcError, params};
use serde_json::value::RawValue;

pub(crate) use self::send::{raw_transaction, send_result};
use crate::dispatch::Caller;
use crate::render::{AccountStatusJson, HealthJson, Json, Listing, Style, TxStatusJson};
use crate::watch::{Namespace, Watch};
use crate::{Access, error};

const CLIENT_VERSION: &str = concat!("txpoold/v", env!("CARGO_PKG_VERSION"));
const SPEC: &str = include_str!("../../openrpc.json");

pub(crate) type Params<'a> = Option<&'a RawValue>;

/// A method that the server answers itself, wholly or before it asks the chain.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr, strum::VariantNames,
)]
pub enum Method {
    #[strum(serialize = "eth_sendRawTransaction")]
    SendRawTransaction,
    #[strum(serialize = "eth_sendRawTransactionSync")]
    SendRawTransactionSync,
    #[strum(serialize = "txpool_status")]
    Status,
    #[strum(serialize = "txpool_content")]
    Content,
    #[strum(serialize = "txpool_contentFrom")]
    ContentFrom,
    #[strum(serialize = "txpool_inspect")]
    Inspect,
    #[strum(serialize = "txpool_transactionStatus")]
    TransactionStatus,
    #[strum(serialize = "txpool_accountStatus")]
    AccountStatus,
    #[strum(serialize = "txpool_query")]
    Query,
    #[strum(serialize = "txpool_best")]
    Best,
    #[strum(serialize = "txpool_health")]
    Health,
    #[strum(serialize = "txpool_subscribe")]
    TxpoolSubscribe,
    #[strum(serialize = "txpool_unsubscribe")]
    TxpoolUnsubscribe,
    #[strum(serialize = "eth_getTransactionCount")]
    GetTransactionCount,
    #[strum(serialize = "eth_getTransactionByHash")]
    GetTransactionByHash,
    #[strum(serialize = "eth_getRawTransactionByHash")]
    GetRawTransactionByHash,
    #[strum(serialize = "eth_getTransactionBySenderAndNonce")]
    GetTransactionBySenderAndNonce,
    #[strum(serialize = "eth_getTransactionReceipt")]
    GetTransactionReceipt,
    #[strum(serialize = "eth_subscribe")]
    Subscribe,
    #[strum(serialize = "eth_unsubscribe")]
    Unsubscribe,
    #[strum(serialize = "eth_newPendingTransactionFilter")]
    NewPendingTransactionFilter,
    #[strum(serialize = "eth_newBlockFilter")]
    NewBlockFilter,
    #[strum(serialize = "eth_newFilter")]
    NewFilter,
    #[strum(serialize = "eth_getFilterChanges")]
    GetFilterChanges,
    #[strum(serialize = "eth_getFilterLogs")]
    GetFilterLogs,
    #[strum(serialize = "eth_uninstallFilter")]
    UninstallFilter,
    #[strum(serialize = "eth_chainId")]
    ChainId,
    #[strum(serialize = "eth_blockNumber")]
    BlockNumber,
    #[strum(serialize = "eth_syncing")]
    Syncing,
    #[strum(serialize = "net_version")]
    NetVersion,
    #[strum(serialize = "net_listening")]
    NetListening,
    #[strum(serialize = "web3_clientVersion")]
    ClientVersion,
    #[strum(serialize = "rpc.discover")]
    Discover,
    #[strum(serialize = "evm_mine")]
    Mine,
    #[strum(serialize = "admin_removeTransaction")]
    RemoveTransaction,
    #[strum(serialize = "admin_removeSender")]
    RemoveSender,
    #[strum(serialize = "admin_setPriceLimit")]
    SetPriceLimit,
}

impl Method {
    /// Its name on the wire.
    pub fn name(self) -> &'static str {
        self.into()
    }

    const fn is_admin(self) -> bool {
        matches!(self, Self::RemoveTransaction | Self::RemoveSender | Self::SetPriceLimit)
    }

    /// Whether it reads by sender or by hash, and so must show what other replicas have accepted.
    const fn follows_all_writes(self) -> bool {
        matches!(
            self,
            Self::ContentFrom
                | Self::TransactionStatus
                | Self::AccountStatus
                | Self::GetTransactionByHash
                | Self::GetRawTransactionByHash
                | Self::GetTransactionBySenderAndNonce
        )
    }

    /// Whether its reply is short, so that it is served even when there is no room for long ones.
    const fn is_light(self) -> bool {
        self.is_admin()
            || matches!(
                self,
                Self::SendRawTransaction
                    | Self::Status
                    | Self::Health
                    | Self::TransactionStatus
                    | Self::AccountStatus
                    | Self::GetTransactionCount
                    | Self::ChainId
                    | Self::BlockNumber
            )
    }

    /// Whether the calls after it in a batch could tell if it had not yet run.
    pub(crate) const fn has_effects(self) -> bool {
        self.is_admin()
            || matches!(self, Self::SendRawTransactionSync | Self::Mine | Self::GetFilterChanges)
    }
}

/// A call's result.
pub(crate) enum Answer {
    Json(Json),
    Listing(Box<Listing>),
}

impl Caller<'_> {
    pub(crate) async fn call(&self, name: &str, params: Params<'_>) -> Result<Answer, RpcError> {
        let method = name.parse::<Method>();
        if !method.is_ok_and(Method::is_light) && self.api.budget.is_spent() {
            return Err(error::no_room());
        }
        let Ok(method) = method else {
            return self.api.ask_chain(name, params).await.map(Answer::Json);
        };
        if method.is_admin() && self.access != Access::Admin {
            return Err(error::no_such_method(name));
        }
        let (api, service) = (self.api, &self.api.service);
        if method.follows_all_writes() {
            service.catch_up_with_cluster().await.map_err(error::cut_off)?;
        }
        let no_arguments = || params::parse::<()>(params);
        // The rarer futures are boxed, so that the common calls move little memory.
        let json = match method {
            Method::SendRawTransaction => {
                send_result(service.send(raw_transaction(params)?).await)?
            }
            Method::SendRawTransactionSync => Box::pin(api.send_and_wait(params)).await?,
            Method::Status => {
                no_arguments()?;
                let (pending, queued) = service.counts();
                let mut json = Json::with_capacity(48);
                json.raw(r#"{"pending":"#)
                    .quantity(pending)
                    .raw(r#","queued":"#)
                    .quantity(queued)
                    .raw("}");
                json
            }
            Method::Content => return no_arguments().and_then(|()| self.list(Style::Content)),
            Method::Inspect => return no_arguments().and_then(|()| self.list(Style::Inspect)),
            Method::ContentFrom => {
                return self.list(Style::ContentFrom(params::parse::<(_,)>(params)?.0));
            }
            Method::TransactionStatus => {
                let (hash,): (TxHash,) = params::parse(params)?;
                Json::of(
                    &service
                        .transaction_status(&hash)
                        .map(|status| TxStatusJson::new(hash, status)),
                )
            }
            Method::AccountStatus => {
                let (address,): (Address,) = params::parse(params)?;
                let status = service.account_status(address).await.map_err(error::unreadable)?;
                Json::of(&AccountStatusJson::new(address, status))
            }
            Method::Health => no_arguments().map(|()| Json::of(&HealthJson::of(service)))?,
            Method::Query => api.query(params).await?,
            Method::Best => api.best(params).await?,

            Method::GetTransactionCount => api.transaction_count(params).await?,
            Method::GetTransactionByHash => {
                api.transaction(params::parse::<(_,)>(params)?.0).await?
            }
            Method::GetRawTransactionByHash => Box::pin(api.raw_transaction(params)).await?,
            Method::GetTransactionBySenderAndNonce => api.transaction_at(params).await?,
            Method::GetTransactionReceipt => api.receipt(params::parse::<(_,)>(params)?.0).await?,

            Method::Subscribe => self.subscribe(Namespace::Eth, params)?,
            Method::TxpoolSubscribe => self.subscribe(Namespace::Txpool, params)?,
            Method::Unsubscribe | Method::TxpoolUnsubscribe => self.unsubscribe(params)?,
            Method::NewPendingTransactionFilter => {
                let (full,): (Option<bool>,) = params::parse(params)?;
                api.install_filter(Watch::Pending { full: full.unwrap_or(false) })?
            }
            Method::NewBlockFilter => {
                no_arguments().and_then(|()| api.install_filter(Watch::BlockHashes))?
            }
            Method::NewFilter => {
                api.install_filter(Watch::logs(params::parse::<(_,)>(params)?.0)?)?
            }
            Method::GetFilterChanges => Box::pin(api.filter_changes(params)).await?,
            Method::GetFilterLogs => Box::pin(api.filter_logs(params)).await?,
            Method::UninstallFilter => api.uninstall_filter(params)?,

            Method::ChainId => {
                no_arguments().map(|()| Json::of(&U64::from(service.head().rules.chain_id)))?
            }
            Method::BlockNumber => {
                no_arguments().map(|()| Json::of(&U64::from(service.head().number)))?
            }
            Method::NetVersion => {
                no_arguments().map(|()| Json::of(&service.head().rules.chain_id.to_string()))?
            }
            Method::NetListening => no_arguments().map(|()| Json::of(&true))?,
            Method::ClientVersion => no_arguments().map(|()| Json::of(&CLIENT_VERSION))?,
            Method::Syncing => no_arguments().map(|()| api.syncing())?,
            Method::Discover => no_arguments().map(|()| Json(SPEC.into()))?,
            Method::Mine => {
                let miner = api.miner.as_ref().ok_or_else(|| error::no_such_method(name))?;
                no_arguments()?;
                miner().await.map_err(error::internal)?;
                Json::of(&U64::ZERO)
            }

            Method::RemoveTransaction => Box::pin(api.remove_transaction(params)).await?,
            Method::RemoveSender => Box::pin(api.remove_sender(params)).await?,
            Method::SetPriceLimit => Box::pin(api.set_price_limit(params)).await?,
        };
        Ok(Answer::Json(json))
    }

    fn list(&self, style: Style) -> Result<Answer, RpcError> {
        let turn = match style {
            Style::ContentFrom(_) => None,
            Style::Content | Style::Inspect => Some(self.api.listing_turn()?),
        };
        Ok(Answer::Listing(Box::new(Listing::new(self.api.service.snapshot(), style, turn))))
    }
}

impl crate::Api {
    /// A long read takes a thread, or keeps an old version of the pool alive, so they are counted.
    fn listing_turn(&self) -> Result<tokio::sync::OwnedSemaphorePermit, RpcError> {
        let turn = self.listings.clone().try_acquire_owned();
        turn.map_err(|_| error::over_limit("long reads of the pool", "--rpc.max-listings"))
    }
}
