//! Pages of the pool.

use pool_core::Query;

use crate::fixture::*;

#[test]
fn recipients_that_differ_in_one_byte_are_told_apart() {
    let mut pool = Fixture::new();
    let sender = pool.sender();
    let recipient = |byte: usize| Address::from_word((U256::ONE << (8 * byte)).into());
    let to_each =
        (0..20).map(|byte| TxEip1559 { to: recipient(byte).into(), ..transfer(byte as u64) });
    let txs: Vec<_> = to_each.map(|tx| sender.tx(tx)).collect();
    txs.iter().for_each(|tx| _ = pool.local(tx).unwrap());
    for first in 0..19 {
        let to = vec![recipient(first + 1), recipient(first)];
        let page = pool.pool.page(&Query { to, limit: 10, ..Query::default() });
        assert_eq!(page.transactions, txs[first..first + 2]);
    }
}
