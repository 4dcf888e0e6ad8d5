//! Pools a few transactions, chooses a block from them, and applies that block.

use alloy_primitives::U256;
use pool_core::testing::{ETHER, Wallet, genesis_head, priced};
use pool_core::{Account, Config, Head, HeadUpdate, Mined, Origin, Pool, Refusal, Time, decode};

fn main() -> Result<(), Refusal> {
    let mut pool = Pool::new(Config::default(), genesis_head());
    let account = Account { balance: U256::from(ETHER), ..Account::default() };

    for (seed, nonce, percent) in [(1, 0, 100), (1, 2, 100), (2, 0, 300)] {
        let raw = Wallet::seeded(seed).tx(priced(nonce, percent)).encoded();
        // Decoding and recovery need no pool, so a service does them outside its lock.
        let (signed, _sidecar) = decode(&raw)?;
        let tx = pool.head().rules.validate(signed)?;
        for change in pool.add(tx.into(), Origin::Rpc, account, Time(0))? {
            println!("{} is {:?}", change.subject.tx.hash(), change.state);
        }
    }

    let mined = pool
        .best()
        .map(|tx| Mined { hash: tx.hash(), sender: tx.sender(), nonce: tx.nonce(), block: 1 })
        .collect();
    let update = HeadUpdate { mined, ..HeadUpdate::new(Head { number: 1, ..genesis_head() }) };
    for change in pool.apply_head(update, Time(12_000)) {
        println!("{} is {:?}", change.subject.tx.hash(), change.state);
    }
    Ok(())
}
