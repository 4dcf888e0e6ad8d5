//! The checks that need no account, in geth's words.

use alloy_consensus::{SignableTransaction, TxEip2930, TxLegacy};
use alloy_eips::eip2930::AccessListItem;
use alloy_primitives::{Signature, TxKind};
use pool_core::{ConfigError, Fork, Judge, RpcPolicy, Rules, Setting, Signed, decode};

use crate::fixture::*;

fn sign<T: SignableTransaction<Signature>>(tx: T) -> Signed
where
    Signed: From<alloy_consensus::Signed<T>>,
{
    Wallet::seeded(1).sign(tx)
}

fn under(fork: Fork) -> Rules {
    Rules { fork, ..genesis_head().rules }
}

#[test]
fn each_fault_has_its_phrase() {
    let calling =
        |gas_limit, input: Vec<u8>| TxEip1559 { gas_limit, input: input.into(), ..transfer(0) };
    let creating = TxEip1559 { to: TxKind::Create, ..calling(9_000_000, vec![0; 49_153]) };
    let blobs = |count, fee_cap| sign(with_blobs(transfer(0), vec![B256::ZERO; count], fee_cap));
    for (tx, phrase) in [
        (
            sign(calling(0, vec![0; 131_072])),
            "oversized data: transaction size 131187, limit 131072",
        ),
        (sign(creating), "max initcode size exceeded: code size 49153 limit 49152"),
        (
            sign(calling(16_777_217, vec![])),
            "transaction gas limit too high (cap: 16777216, tx: 16777217)",
        ),
        (
            sign(TxEip1559 { max_fee_per_gas: 1, ..transfer(0) }),
            "max priority fee per gas higher than max fee per gas",
        ),
        (
            sign(TxEip1559 { chain_id: 5, ..transfer(0) }),
            "invalid sender: invalid chain id for signer: have 5 want 1337",
        ),
        (sign(transfer(u64::MAX)), "nonce has max value"),
        (
            sign(calling(21_019, vec![0, 1])),
            "intrinsic gas too low: gas 21019, minimum needed 21020",
        ),
        (
            sign(calling(21_049, vec![0, 1])),
            "insufficient gas for floor data gas cost: gas 21049, minimum needed 21050",
        ),
        (
            sign(set_code(transfer(0), vec![])),
            "set code tx must have at least one authorization tuple",
        ),
        (blobs(0, 1), "blobless blob transaction"),
        (blobs(7, 1), "transaction blob limit exceeded: blob count 7, limit 6"),
        (blobs(1, 0), "transaction gas price below minimum: blob fee cap 0, minimum needed 1"),
    ] {
        assert_eq!(words(under(Fork::Osaka).validate(tx)), phrase);
    }
    let over_block = sign(calling(60_000_001, vec![]));
    assert_eq!(words(under(Fork::Prague).validate(over_block)), "exceeds block gas limit");
    assert!(under(Fork::Cancun).validate(sign(calling(21_020, vec![0, 1]))).is_ok());
}

fn with_data(to: TxKind, gas_limit: u64, input: Vec<u8>) -> Signed {
    sign(TxEip1559 { to, gas_limit, input: input.into(), value: U256::ZERO, ..transfer(0) })
}

#[test]
fn amsterdam_allows_more_gas_and_code_and_prices_calls_and_data_anew() {
    let (other, own) = (Address::ZERO.into(), Wallet::seeded(1).address().into());
    for tx in [
        with_data(TxKind::Create, 40_000_000, vec![1; 24_000]),
        with_data(TxKind::Create, 9_000_000, vec![1; 60_000]),
        with_data(TxKind::Create, 9_000_000, vec![1; 131_072]),
        with_data(other, 15_000, vec![]),
        with_data(own, 12_000, vec![]),
    ] {
        assert!(under(Fork::Osaka).validate(tx.clone()).is_err());
        assert!(under(Fork::Amsterdam).validate(tx).is_ok());
    }
    let keys = AccessListItem { address: Address::ZERO, storage_keys: vec![B256::ZERO; 3900] };
    let input = vec![0; 2000].into();
    let listing =
        TxEip1559 { gas_limit: 50_000_000, access_list: vec![keys].into(), input, ..transfer(0) };
    assert!(under(Fork::Amsterdam).validate(sign(listing)).is_ok());
    for (tx, phrase) in [
        (
            with_data(other, 14_999, vec![]),
            "intrinsic gas too low: gas 14999, minimum needed 15000",
        ),
        (
            sign(TxEip1559 { gas_limit: 20_999, ..transfer(0) }),
            "intrinsic gas too low: gas 20999, minimum needed 21000",
        ),
        (
            with_data(other, 31_000, vec![0; 1000]),
            "insufficient gas for floor data gas cost: gas 31000, minimum needed 79000",
        ),
        (
            with_data(TxKind::Create, 9_000_000, vec![1; 131_073]),
            "max initcode size exceeded: code size 131073 limit 131072",
        ),
        (with_data(other, 60_000_001, vec![]), "exceeds block gas limit"),
    ] {
        assert_eq!(words(under(Fork::Amsterdam).validate(tx)), phrase);
    }
}

#[test]
fn where_the_node_judges_only_what_no_chain_takes_is_refused() {
    let other = Address::ZERO.into();
    let authorization = Wallet::seeded(2).authorize(Address::ZERO, 0);
    for fork in [Fork::Berlin, Fork::Osaka] {
        let guessed = Rules { judge: Judge::Node, ..under(fork) };
        for tx in [
            sign(set_code(transfer(0), vec![authorization.clone()])),
            sign(with_blobs(transfer(0), vec![B256::ZERO; 7], 0)),
            with_data(other, 100_000_000, vec![]),
            with_data(other, 1, vec![1]),
            with_data(TxKind::Create, 1, vec![1; 500_000]),
        ] {
            assert!(guessed.validate(tx).is_ok());
        }
        for (tx, reason) in [
            (with_data(other, 1, vec![1; 1 << 20]), "oversized"),
            (sign(TxEip1559 { chain_id: 5, ..transfer(0) }), "wrong-chain"),
            (sign(set_code(transfer(0), vec![])), "no-authorizations"),
        ] {
            assert_eq!(guessed.validate(tx).unwrap_err().reason(), reason);
        }
        assert_eq!(guessed.sidecar(), None);
    }
}

#[test]
fn each_type_waits_for_its_fork() {
    let listed = TxEip2930 { chain_id: CHAIN_ID, gas_limit: 53_000, ..TxEip2930::default() };
    let authorization = Wallet::seeded(2).authorize(Address::ZERO, 0);
    for (number, tx, before, fork) in [
        (1, sign(listed), Fork::Istanbul, Fork::Berlin),
        (2, sign(transfer(0)), Fork::Berlin, Fork::London),
        (3, sign(with_blobs(transfer(0), vec![B256::ZERO], 1)), Fork::Shanghai, Fork::Cancun),
        (4, sign(set_code(transfer(0), vec![authorization])), Fork::Cancun, Fork::Prague),
    ] {
        assert_eq!(
            words(under(before).validate(tx.clone())),
            format!(
                "transaction type not supported: type {number} rejected, pool not yet in {fork}"
            )
        );
        assert_eq!(under(fork).validate(tx).unwrap().sender(), Wallet::seeded(1).address());
    }
}

#[test]
fn the_other_form_of_a_valid_signature_is_refused() {
    let order = alloy_eips::eip7702::constants::SECP256K1N_HALF * U256::from(2) + U256::ONE;
    let low = *sign(transfer(0)).signature();
    let high = transfer(0).into_signed(Signature::new(low.r(), order - low.s(), !low.v()));
    assert_eq!(under(Fork::Osaka).validate(high.into()), Err(Refusal::InvalidSignature));
}

#[test]
fn only_the_one_encoding_of_a_transaction_decodes() {
    let legacy = Wallet::seeded(1).tx(TxLegacy::default()).encoded();
    let typed = Wallet::seeded(1).tx(transfer(0)).encoded();
    assert!(decode(&legacy).is_ok() && decode(&typed).is_ok());
    assert_eq!(words(decode(&[])), "typed transaction too short");
    assert_eq!(words(decode(&[&[0], &legacy[..]].concat())), "transaction type not supported");
    for mangled in [
        [&typed[..], &[0]].concat(),
        alloy_rlp::encode(&typed[..]),
        typed[..50].into(),
        legacy[..50].into(),
    ] {
        assert!(words(decode(&mangled)).starts_with("rlp: "));
    }
}

#[test]
fn the_rpc_guards_can_be_lifted() {
    let costly = sign(TxEip1559 { max_fee_per_gas: 50_000 * GWEI, ..transfer(0) });
    let unprotected = sign(TxLegacy::default());
    let (usual, lifted) =
        (RpcPolicy::default(), RpcPolicy { fee_cap: None, allow_unprotected: true });
    assert_eq!(
        words(usual.check(&costly, 0)),
        "tx fee (1.05 ether) exceeds the configured cap (1.00 ether)"
    );
    assert_eq!(usual.check(&unprotected, 0), Err(Refusal::Unprotected));
    assert_eq!((lifted.check(&costly, 0), lifted.check(&unprotected, 0)), (Ok(()), Ok(())));
}

#[test]
fn a_setting_out_of_range_is_named() {
    let config = Config { account_queue: 0, ..Config::default() };
    assert_eq!(config.validate(), Err(ConfigError(Setting::AccountQueue)));
}
