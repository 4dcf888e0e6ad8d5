//! An upstream that takes transactions. Nodes disagree, change their minds, and answer late or never.

use alloy_primitives::Bytes;
use async_trait::async_trait;
use state_adapter::{Answer, NodeRefusal, RefusalKind, Submitter};
use tokio::sync::watch;

use super::world::{Dice, Outside, World};

pub(super) struct Node {
    pub(super) world: World,
    pub(super) reconnects: watch::Sender<u64>,
}

impl Node {
    fn judge(&self, dice: &mut Dice, raw: &[u8]) -> Answer {
        let Outside { chain, network, .. } = &mut *self.world.lock();
        let tx = network.signed[raw].clone();
        let (hash, key) = (tx.hash(), tx.key());
        network.seen.insert(hash);
        let refuse =
            |kind| Answer::Refused(NodeRefusal { code: -32000, message: "no".into(), kind });
        if chain.tip().has_used(key) {
            return refuse(RefusalKind::NonceTooLow);
        }
        let held = (self.name().to_owned(), hash);
        if !network.held.contains(&held) && dice.happens(|faults| faults.refusals) {
            return refuse(match dice.rng.u8(0..8) {
                0 => RefusalKind::Passing,
                1 => RefusalKind::Unrecognised,
                2 => RefusalKind::BelowFloor { min_tip: None },
                _ => RefusalKind::Lasting,
            });
        }
        network.held.insert(held);
        network.taken.insert(hash);
        network.live.insert((key, hash), tx);
        Answer::Accepted
    }
}

#[async_trait]
impl Submitter for Node {
    fn name(&self) -> &str {
        self.world.name()
    }

    fn is_down(&self) -> bool {
        false
    }

    fn reconnects(&self) -> watch::Receiver<u64> {
        self.reconnects.subscribe()
    }

    async fn submit(&self, raws: &[Bytes]) -> Vec<Answer> {
        let batch = format!("{:?}", raws.first());
        self.world.delay(&batch).await;
        let mut dice = self.world.dice(&format!("judge {batch}"));
        let (is_lost, arrives) = (dice.happens(|faults| faults.lost_answers), dice.rng.bool());
        let answer = |raw: &Bytes| {
            let answer = (!is_lost || arrives).then(|| self.judge(&mut dice, raw));
            self.world.trace(format_args!(
                "{:#} {answer:?}, lost: {is_lost}",
                alloy_primitives::keccak256(raw)
            ));
            answer.filter(|_| !is_lost).unwrap_or_else(|| Answer::Unreachable("lost".into()))
        };
        let answers = raws.iter().map(answer).collect();
        self.world.delay(&batch).await;
        answers
    }
}
