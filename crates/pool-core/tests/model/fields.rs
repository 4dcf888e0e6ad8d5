//! What a transaction reads from its bytes, and the short cuts in its checks, against alloy and revm.

use alloy_consensus::transaction::to_eip155_value;
use alloy_consensus::{SignableTransaction, Transaction, TxEip1559, TxEip2930, TxLegacy};
use alloy_eips::eip2930::AccessListItem;
use alloy_primitives::{Address, B256, Signature, U256};
use pool_core::testing::{Wallet, genesis_head, set_code, transfer, with_blobs};
use pool_core::{Fork, Key, Rules, Signed, Tx, Wei};
use proptest::prelude::*;
use revm_context_interface::cfg::gas::calculate_initial_tx_gas;
use revm_context_interface::cfg::gas_params::Eip2780TxInfo;
use strum::VariantArray;

/// Of every length that RLP can give it, zero and the largest among them.
fn number() -> impl Strategy<Value = U256> {
    let bytes = prop_oneof![any::<[u8; 32]>(), Just([0xff; 32])];
    (bytes, 0..=256usize).prop_map(|(bytes, shift)| U256::from_be_bytes(bytes) >> shift)
}

fn data() -> impl Strategy<Value = Vec<u8>> {
    let len = prop_oneof![0..3usize, 50..60usize, 250..260usize, Just(70_000)];
    (len, prop::collection::vec(prop_oneof![Just(0), any::<u8>()], 1..4))
        .prop_map(|(len, pattern)| pattern.into_iter().cycle().take(len).collect())
}

fn signed() -> impl Strategy<Value = Signed> {
    let parts =
        (0..6u8, prop::array::uniform9(number()), any::<Option<[u8; 20]>>(), data(), 0..3u8);
    parts.prop_map(|(kind, numbers, to, input, items)| {
        let [chain_id, nonce, gas, fee_cap, tip, blob_fee_cap, value, r, s] = numbers;
        let narrow = |number: U256| (number >> 192usize).to::<u64>();
        let wide = |number: U256| (number >> 128usize).to::<u128>();
        let hashes = vec![B256::from(r); items.into()];
        let item = AccessListItem { address: Address::ZERO, storage_keys: hashes.clone() };
        let plain = TxEip1559 {
            chain_id: narrow(chain_id),
            nonce: narrow(nonce),
            gas_limit: narrow(gas),
            max_fee_per_gas: wide(fee_cap),
            max_priority_fee_per_gas: wide(tip),
            // The last two kinds cannot deploy.
            to: to.map(Address::from).or((kind >= 4).then_some(Address::ZERO)).into(),
            value,
            access_list: vec![item; items.into()].into(),
            input: input.into(),
        };
        let TxEip1559 { chain_id, nonce, gas_limit, to, access_list, input, .. } = plain.clone();
        let (gas_price, signature) = (plain.max_fee_per_gas, Signature::new(r, s, r.bit(0)));
        match kind {
            0 | 1 => {
                let chain_id = (kind == 1).then_some(chain_id);
                let tx = TxLegacy { chain_id, nonce, gas_price, gas_limit, to, value, input };
                tx.into_signed(signature).into()
            }
            2 => TxEip2930 { chain_id, nonce, gas_price, gas_limit, to, value, access_list, input }
                .into_signed(signature)
                .into(),
            3 => plain.into_signed(signature).into(),
            4 => with_blobs(plain, hashes, wide(blob_fee_cap)).into_signed(signature).into(),
            _ => {
                let authorization = Wallet::seeded(1).authorize(Address::ZERO, nonce);
                set_code(plain, vec![authorization; items.into()]).into_signed(signature).into()
            }
        }
    })
}

proptest! {
    #![proptest_config(crate::settings())]

    #[test]
    fn each_field_reads_as_alloy_has_it(signed in signed()) {
        let tx = Tx::with_known_signers(signed.clone(), Address::ZERO, [].into());
        prop_assert_eq!(
            (tx.tx_type(), tx.chain_id(), tx.nonce(), tx.gas_limit(), tx.to(), tx.value(), tx.input()),
            (
                signed.tx_type(),
                signed.chain_id(),
                signed.nonce(),
                signed.gas_limit(),
                signed.to(),
                signed.value(),
                &signed.input()[..]
            )
        );
        prop_assert_eq!(
            (tx.tip(), tx.fee_cap(), tx.blob_fee_cap()),
            (signed.priority_fee_or_price(), signed.max_fee_per_gas(), signed.max_fee_per_blob_gas())
        );
        prop_assert_eq!(tx.access_list(), signed.access_list().cloned());
        prop_assert_eq!(tx.blob_hashes(), signed.blob_versioned_hashes().map(Vec::from));
        prop_assert_eq!(tx.authorizations(), signed.authorization_list().map(Vec::from));

        let signature = signed.signature();
        let legacy_v = signed.is_legacy().then(|| to_eip155_value(signature.v(), signed.chain_id()));
        let v = legacy_v.unwrap_or(signature.v().into());
        prop_assert_eq!(tx.v_r_s(), (v, signature.r(), signature.s()));

        let fee = |gas: u64, price: u128| Wei::from(gas) * Wei::from(price);
        let blob_fee = signed.blob_gas_used().zip(tx.blob_fee_cap()).map(|it| fee(it.0, it.1));
        let fees = fee(tx.gas_limit(), tx.fee_cap()) + blob_fee.unwrap_or_default();
        prop_assert_eq!(tx.cost(), fees + Wei::from(tx.value()));

        let checksummed = tx.checksummed_recipient().map(Vec::from);
        prop_assert_eq!(checksummed, signed.to().map(|to| to.to_string().split_off(2).into_bytes()));
        prop_assert_eq!(tx.signed(), signed);
    }

    #[test]
    fn the_least_gas_is_exactly_revms(
        fork in prop::sample::select(&Fork::VARIANTS[2..]),
        input in data().prop_filter("init code that fits", |input| input.len() < 1000),
        deploys: bool,
    ) {
        let to = if deploys { None.into() } else { transfer(0).to };
        let plain = TxEip1559 { input: input.into(), to, ..transfer(0) };
        let info = Eip2780TxInfo { value: plain.value, is_self_transfer: false };
        let (spec, info) = (fork.rules().spec, (fork >= Fork::Amsterdam).then_some(info));
        let needed = calculate_initial_tx_gas(spec, &plain.input, deploys, 0, 0, 0, info);
        let least = needed.initial_total_gas().max(needed.floor_gas);
        let passes = |gas_limit| {
            let signed = Wallet::seeded(1).sign(TxEip1559 { gas_limit, ..plain.clone() });
            Rules { fork, ..genesis_head().rules }.validate(signed).is_ok()
        };
        prop_assert_eq!([least - 1, least].map(passes), [false, true]);
    }

    #[test]
    fn keys_are_ordered_by_sender_and_then_nonce(bits in prop::array::uniform4(0..160usize)) {
        let key = |sender: usize, nonce: usize| {
            Key::new(Address::from_word((U256::ONE << sender).into()), nonce as u64)
        };
        for (a, b) in [(bits[0], bits[1]), (bits[0], bits[0])] {
            let (a, b) = (key(a, bits[2]), key(b, bits[3]));
            prop_assert_eq!(a.cmp(&b), (a.sender, a.nonce).cmp(&(b.sender, b.nonce)));
        }
    }
}
