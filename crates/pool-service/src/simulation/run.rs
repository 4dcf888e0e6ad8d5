//! One seed: its steps, and the rest at its end.

use std::sync::Arc;
use std::time::Duration;

use alloy_consensus::TxEip1559;
use alloy_primitives::U256;
use fastrand::Rng;
use parking_lot::Mutex;
use pool_core::testing::{ETHER, Wallet, priced};
use pool_core::{Account, RpcPolicy, Tx};
use state_adapter::Submitter;
use tempfile::TempDir;
use tokio::sync::watch;
use tokio::time::sleep;

use super::chain::{Chain, FINALITY};
use super::checks::{Checked, Told};
use super::cluster::{Log, Member};
use super::disk::MemoryDisk;
use super::network::Network;
use super::node::Node;
use super::process::Process;
use super::source::Source;
use super::world::{Faults, Outside, World};
use crate::{Config, Store};

const STEPS: usize = 120;
const WALLETS: u64 = 3;
/// What the last wallet starts with and is topped up by: enough for about two transactions.
const POCKET_MONEY: u128 = ETHER / 2000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Shape {
    Alone,
    Cluster,
}

/// What outlives the runs of one service.
struct Machine {
    world: World,
    folder: TempDir,
    disk: Arc<MemoryDisk>,
    leading: watch::Sender<bool>,
    process: Option<Process>,
}

pub(super) struct Run {
    rng: Rng,
    world: World,
    config: Config,
    wallets: Vec<Wallet>,
    nodes: Vec<Arc<Node>>,
    log: Option<watch::Sender<Log>>,
    machines: Vec<Machine>,
    signed: Vec<Arc<Tx>>,
    told: Arc<Mutex<Told>>,
}

impl Run {
    pub(super) fn new(shape: Shape, seed: u64) -> Self {
        let (mut rng, wallets) =
            (Rng::with_seed(seed), Vec::from_iter((1..=WALLETS).map(Wallet::seeded)));
        let accounts = wallets.iter().zip(1..).map(|(wallet, number)| {
            let balance = U256::from(if number == WALLETS { POCKET_MONEY } else { ETHER });
            (wallet.address(), Account { nonce: 0, balance, delegated: false })
        });
        let (faults, chain) = (Faults::draw(&mut rng), Chain::new(accounts.collect()));
        let world = World::new(Outside { faults, chain, network: Network::default() }, seed);
        let node = |number| Node {
            world: world.named(format!("node {number}")),
            reconnects: Default::default(),
        };
        let machine = |index| Machine {
            world: world.named(format!("service {index}")),
            folder: TempDir::new().unwrap(),
            disk: Arc::new(MemoryDisk::new(world.named(format!("disk {index}")))),
            leading: watch::Sender::new(false),
            process: None,
        };
        let config = Config {
            pool: pool_core::Config {
                no_locals: shape == Shape::Alone && rng.u8(0..4) == 0,
                ..Default::default()
            },
            policy: RpcPolicy::default(),
            rejournal: Duration::from_secs(rng.u64(2..60)),
            history: 1000,
            unfinal_cap: 1 << 20,
            relay_wait: Duration::from_secs(u64::from(rng.u8(0..5) > 0)),
            event_buffer: 64 << 20,
            max_sends: 1000,
            max_unsynced_bytes: 1 << 20,
            mirror: false,
        };
        Self {
            nodes: (0..rng.u8(1..=2)).map(node).map(Arc::new).collect(),
            log: (shape == Shape::Cluster).then(Default::default),
            machines: (0..if shape == Shape::Cluster { 2 } else { 1 }).map(machine).collect(),
            signed: Vec::new(),
            told: Arc::new(Mutex::new(Told::new(config.pool.no_locals))),
            rng,
            world,
            config,
            wallets,
        }
    }

    pub(super) async fn run(mut self) -> Checked {
        self.world.trace(format_args!("{:?}", self.world.lock().faults));
        self.start_all().await;
        for _ in 0..STEPS {
            self.step().await;
            let longest = [2, 30, 30, 400, 2500][self.rng.usize(0..5)];
            let pause = self.rng.u64(0..longest);
            self.pass(Duration::from_millis(pause)).await?;
        }
        self.come_to_rest().await?;
        // A restart must change nothing.
        self.machines.iter_mut().for_each(|machine| machine.process = None);
        self.come_to_rest().await
    }

    async fn step(&mut self) {
        let index = self.rng.usize(0..self.machines.len());
        match self.rng.u8(0..100) {
            0..48 => self.send(index),
            48..74 => self.mine(false),
            74..78 => (0..self.rng.u8(2..8)).for_each(|_| self.mine(false)),
            78..84 => {
                let depth = self.rng.u64(1..=FINALITY);
                self.world.trace(format_args!("reorg of {depth}"));
                self.world.lock().chain.rewind(depth);
                (0..self.rng.u64(1..=depth + 1)).for_each(|_| self.mine(false));
            }
            84..86 => {
                self.world.trace(format_args!("the nodes restart"));
                {
                    let network = &mut self.world.lock().network;
                    (network.live, network.held) = Default::default();
                }
                self.nodes.iter().for_each(|node| node.reconnects.send_modify(|count| *count += 1));
            }
            86..90 => {
                self.world.trace(format_args!("kill {index}"));
                self.machines[index].process = None;
                self.elect();
            }
            _ => self.start_all().await,
        }
    }

    async fn start_all(&mut self) {
        for (index, machine) in
            self.machines.iter_mut().enumerate().filter(|(_, it)| it.process.is_none())
        {
            self.world.trace(format_args!("start {index}"));
            let nodes = self.nodes.iter().map(|node| node.clone() as Arc<dyn Submitter>).collect();
            let source = Source::new(machine.world.clone(), watch::channel(nodes).1);
            let store = Store::on(machine.disk.clone(), machine.folder.path());
            let member = self
                .log
                .clone()
                .map(|log| Member::new(machine.world.clone(), log, machine.leading.subscribe()));
            machine.process = Some(
                Process::start(machine.world.clone(), self.config.clone(), store, source, member)
                    .await,
            );
        }
        self.elect();
    }

    /// The leader stays while it lives.
    fn elect(&self) {
        let alive = || self.machines.iter().filter(|machine| machine.process.is_some());
        let leader = alive().find(|machine| *machine.leading.borrow()).or_else(|| alive().next());
        for machine in &self.machines {
            let leads = leader.is_some_and(|leader| std::ptr::eq(leader, machine));
            machine.leading.send_if_modified(|leading| std::mem::replace(leading, leads) != leads);
        }
    }

    /// A new transaction near the nonces in use: the next one, a rival, or one behind a gap.
    fn sign(&mut self) -> Arc<Tx> {
        let wallet = &self.wallets[self.rng.usize(0..self.wallets.len())];
        let on_chain = self.world.lock().chain.tip().accounts[&wallet.address()].nonce;
        let nonce = (on_chain + [0, 1, 1, 1, 1, 2, 2, 3][self.rng.usize(0..8)]).saturating_sub(1);
        let value = U256::from(self.rng.u32(..));
        let tx = wallet.tx(TxEip1559 {
            value,
            ..priced(nonce, [100, 100, 105, 120, 150][self.rng.usize(0..5)])
        });
        self.world.lock().network.signed.insert(tx.encoded(), tx.clone());
        tx
    }

    fn send(&mut self, index: usize) {
        let count = if self.rng.u8(0..4) == 0 { 3 } else { 1 };
        let pick = |_| match self.signed.len() {
            len @ 1.. if self.rng.u8(0..4) == 0 => {
                self.signed[self.rng.usize(len.saturating_sub(4)..len)].clone()
            }
            _ => {
                let tx = self.sign();
                self.signed.push(tx.clone());
                tx
            }
        };
        let txs: Vec<_> = (0..count).map(pick).collect();
        let Some(process) = &mut self.machines[index].process else { return };
        let (service, told, world) =
            (process.service().clone(), self.told.clone(), self.world.clone());
        let repeats: Vec<_> = txs.iter().map(|tx| told.lock().sending(tx)).collect();
        txs.iter().for_each(|tx| {
            world.trace(format_args!("send {index} {:#} {:?}", tx.hash(), tx.key()))
        });
        process.spawn(async move {
            let mut sends = service.check(txs.iter().map(|tx| tx.encoded()).collect()).await;
            sends.admit(count).await;
            for ((tx, is_repeat), answer) in txs.iter().zip(repeats).zip(sends.finish().await) {
                let answer = answer.map(drop).map_err(|rejected| rejected.error);
                world.trace(format_args!("answer {index} {:#} {answer:?}", tx.hash()));
                told.lock().answered(index, tx.hash(), is_repeat, answer);
            }
        });
    }

    /// A block with some of what the nodes hold, and with what went by other ways; or `at_rest` with all.
    fn mine(&mut self, at_rest: bool) {
        let foreign = (!at_rest && self.rng.u8(0..8) == 0).then(|| self.sign());
        let (rng, wallets) = (&mut self.rng, &self.wallets);
        let Outside { chain, network, .. } = &mut *self.world.lock();
        let before = chain.tip().clone();
        chain.mine(|block| {
            foreign.iter().for_each(|tx| block.include(tx));
            if !at_rest && rng.u8(0..15) == 0 {
                block.authorize(wallets[rng.usize(0..wallets.len())].address());
            }
            let live = network.live.values().filter(|tx| !before.has_used(tx.key()));
            live.filter(|_| at_rest || rng.bool()).for_each(|tx| block.include(tx));
            if !at_rest && rng.u8(0..6) == 0 {
                block.accounts.get_mut(&wallets[wallets.len() - 1].address()).unwrap().balance +=
                    U256::from(POCKET_MONEY);
            }
        });
        let block = chain.tip();
        let hashes: Vec<_> =
            block.transactions.iter().map(|tx| format!("{:#}", tx.hash())).collect();
        let nonces: Vec<_> = block.accounts.values().map(|account| account.nonce).collect();
        self.world.trace(format_args!(
            "block {} {:#} {hashes:?}, nonces {nonces:?}",
            block.head.number, block.head.hash
        ));
        self.world.announce_tip();
    }

    /// Lets `time` pass, and checks the promises along the way.
    async fn pass(&mut self, time: Duration) -> Checked {
        for _ in 0..2 {
            sleep(time / 2).await;
            for (index, machine) in self.machines.iter_mut().enumerate() {
                let Some(process) = &mut machine.process else { continue };
                let checked = self.told.lock().check(index, process, &self.world.lock());
                checked.map_err(|broken| format!("service {index}: {broken}"))?;
            }
        }
        Ok(())
    }

    async fn come_to_rest(&mut self) -> Checked {
        self.world.trace(format_args!("the faults stop"));
        self.world.lock().faults = Faults::default();
        self.start_all().await;
        // Long enough for the slowest retry.
        let mut empty_blocks = 0;
        while empty_blocks < 40 {
            self.mine(true);
            empty_blocks = if self.world.lock().chain.tip().transactions.is_empty() {
                empty_blocks + 1
            } else {
                0
            };
            sleep(Duration::from_secs(4)).await;
        }
        self.pass(Duration::ZERO).await?;
        for (index, machine) in self.machines.iter_mut().enumerate() {
            let checked = self
                .told
                .lock()
                .check_at_rest(machine.process.as_mut().unwrap(), &self.world.lock());
            checked.map_err(|broken| format!("service {index} at rest: {broken}"))?;
        }
        Ok(())
    }
}
