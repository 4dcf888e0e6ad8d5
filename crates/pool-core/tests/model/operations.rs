//! The random settings and operations.

use std::sync::Arc;
use std::time::Duration;

use alloy_consensus::{SignableTransaction, TxEip1559};
use alloy_primitives::{Address, Signature, U256};
use pool_core::testing::{Wallet, set_code, transfer, with_blobs};
use pool_core::{Config, Fees, Origin, Signed, Tx};
use proptest::prelude::*;
use proptest::sample::select;

pub(crate) const SENDERS: u8 = 4;

pub(crate) const fn address(sender: u8) -> Address {
    Address::repeat_byte(sender + 1)
}

#[derive(Clone, Debug)]
pub(crate) enum Operation {
    Send(Draft, Origin),
    Resend(usize, Origin),
    Mine { count: usize, outsider: Option<u8>, fees: Fees, gas_limit: u64 },
    Reorg,
    Fund { sender: u8, balance: u64, delegated: bool },
    Tick(u64),
    Remove(usize),
    PriceLimit(u128),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Draft {
    pub(crate) sender: u8,
    /// Zero is the nonce just under the account's.
    place: u64,
    fee_cap: u128,
    tip: u128,
    kind: Kind,
}

#[derive(Clone, Copy, Debug)]
enum Kind {
    Plain,
    /// Takes two slots, and more gas than the smaller blocks have.
    Large,
    Blob {
        fee_cap: u128,
    },
    SetCode {
        authority: u8,
    },
}

impl Draft {
    /// The signature is a stand-in that makes each sender's hashes differ.
    pub(crate) fn build(&self, account_nonce: u64) -> Arc<Tx> {
        let plain = TxEip1559 {
            max_fee_per_gas: self.fee_cap,
            max_priority_fee_per_gas: self.tip.min(self.fee_cap),
            ..transfer(account_nonce + self.place - 1)
        };
        let signature = Signature::new(U256::from(self.sender + 1), U256::ONE, false);
        let mut authorities = Vec::new();
        let signed: Signed = match self.kind {
            Kind::Plain => plain.into_signed(signature).into(),
            Kind::Large => {
                let large = TxEip1559 { gas_limit: 360_000, input: [0; 33_000].into(), ..plain };
                large.into_signed(signature).into()
            }
            Kind::Blob { fee_cap } => {
                with_blobs(plain, vec![Default::default()], fee_cap).into_signed(signature).into()
            }
            Kind::SetCode { authority } => {
                authorities.push(address(authority));
                let authorization = Wallet::seeded(authority.into()).authorize(Address::ZERO, 0);
                set_code(plain, vec![authorization]).into_signed(signature).into()
            }
        };
        Arc::new(Tx::with_known_signers(signed, address(self.sender), authorities.into()))
    }
}

pub(crate) fn draft() -> impl Strategy<Value = Draft> {
    let kind = prop_oneof![
        30 => Just(Kind::Plain),
        2 => Just(Kind::Large),
        2 => (1..5u128).prop_map(|fee_cap| Kind::Blob { fee_cap }),
        1 => (0..SENDERS).prop_map(|authority| Kind::SetCode { authority }),
    ];
    let place = select([0, 1, 1, 1, 2, 2, 2, 3, 3, 4, 4, 5, 6, 7].as_slice());
    (0..SENDERS, place, 0..24u128, 0..12u128, kind)
        .prop_map(|(sender, place, fee_cap, tip, kind)| Draft { sender, place, fee_cap, tip, kind })
}

pub(crate) fn operation() -> impl Strategy<Value = Operation> {
    let origin = || select([Origin::Rpc, Origin::Mirror, Origin::Mirror].as_slice());
    let outsider = prop::option::weighted(0.3, 0..SENDERS);
    let gas_limit = select([30_000, 400_000, 400_000, 1_000_000].as_slice());
    let balance = select([0, 300_000, 900_000, 6_000_000, 20_000_000].as_slice());
    prop_oneof![
        40 => (draft(), origin()).prop_map(|(draft, origin)| Operation::Send(draft, origin)),
        4 => (any::<usize>(), origin()).prop_map(|(at, origin)| Operation::Resend(at, origin)),
        5 => (0..4usize, outsider, 0..10u128, 1..4u128, gas_limit).prop_map(
            |(count, outsider, base, blob, gas_limit)| {
                Operation::Mine { count, outsider, fees: Fees { base, blob }, gas_limit }
            }
        ),
        2 => Just(Operation::Reorg),
        3 => (0..SENDERS, balance, prop::bool::weighted(0.2))
            .prop_map(|(sender, balance, delegated)| Operation::Fund { sender, balance, delegated }),
        4 => (0..40u64).prop_map(Operation::Tick),
        1 => any::<usize>().prop_map(Operation::Remove),
        1 => (0..4u128).prop_map(Operation::PriceLimit),
    ]
}

prop_compose! {
    pub(crate) fn config()(
        (account_slots, global_slots) in (1..4usize, 1..9usize),
        (account_queue, global_queue) in (1..4usize, 1..6usize),
        no_locals in any::<bool>(),
        named_local in prop::option::weighted(0.3, 0..SENDERS),
        local_cap in select([600, 1500, 40_000, 1 << 20].as_slice()),
        local_lifetime in prop::option::of(Just(Duration::from_millis(70))),
    ) -> Config {
        Config {
            account_slots,
            global_slots,
            account_queue,
            global_queue,
            lifetime: Duration::from_millis(100),
            no_locals,
            locals: named_local.map(address).into_iter().collect(),
            local_cap,
            local_lifetime,
            blob_cap: 2 << 17,
            ..Config::default()
        }
    }
}
