//! What each fork changes for a pool. The next fork is one more variant and one more row.

use borsh::{BorshDeserialize, BorshSerialize};
use revm_primitives::hardfork::SpecId;

/// The forks that a pool can tell apart. The discriminants are stored: add at the end only.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    BorshSerialize,
    BorshDeserialize,
    strum::Display,
    strum::VariantArray,
)]
#[allow(missing_docs)]
pub enum Fork {
    /// Also stands for everything older.
    Istanbul,
    Berlin,
    London,
    Shanghai,
    Cancun,
    Prague,
    Osaka,
    Amsterdam,
}

/// The form of the proofs that travel with a blob transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SidecarVersion {
    /// Version 0, of EIP-4844: one proof a blob.
    BlobProofs,
    /// Version 1, of EIP-7594: 128 cell proofs a blob.
    CellProofs,
}

/// One row of the table.
#[derive(Clone, Copy, Debug)]
pub struct ForkRules {
    /// Selects revm's figures for intrinsic and floor gas.
    pub spec: SpecId,
    /// Every transaction type up to this one is valid.
    pub newest_type: u8,
    /// The limit of EIP-3860 or EIP-7954, in bytes.
    pub max_init_code: Option<usize>,
    /// The limit of EIP-7825 on a transaction's gas. EIP-8037 lifts it again: from then on it
    /// bounds only the gas for execution, and gas for new state may come on top.
    pub max_tx_gas: Option<u64>,
    /// The sidecar that nodes expect.
    pub sidecar: Option<SidecarVersion>,
}

impl Fork {
    /// This fork's row.
    pub const fn rules(self) -> ForkRules {
        use SidecarVersion::{BlobProofs, CellProofs};
        const INIT_CODE: Option<usize> = Some(revm_primitives::eip3860::MAX_INITCODE_SIZE);
        const MORE_CODE: Option<usize> = Some(revm_primitives::eip7954::MAX_INITCODE_SIZE);
        const TX_GAS: Option<u64> = Some(revm_primitives::eip7825::TX_GAS_LIMIT_CAP);
        #[rustfmt::skip]
        let (spec, newest_type, max_init_code, max_tx_gas, sidecar) = match self {
            Self::Istanbul  => (SpecId::ISTANBUL,  0, None,      None,   None),
            Self::Berlin    => (SpecId::BERLIN,    1, None,      None,   None),
            Self::London    => (SpecId::LONDON,    2, None,      None,   None),
            Self::Shanghai  => (SpecId::SHANGHAI,  2, INIT_CODE, None,   None),
            Self::Cancun    => (SpecId::CANCUN,    3, INIT_CODE, None,   Some(BlobProofs)),
            Self::Prague    => (SpecId::PRAGUE,    4, INIT_CODE, None,   Some(BlobProofs)),
            Self::Osaka     => (SpecId::OSAKA,     4, INIT_CODE, TX_GAS, Some(CellProofs)),
            Self::Amsterdam => (SpecId::AMSTERDAM, 4, MORE_CODE, None,   Some(CellProofs)),
        };
        ForkRules { spec, newest_type, max_init_code, max_tx_gas, sidecar }
    }

    /// The first fork that accepts transactions of type `tx_type`.
    pub fn introducing(tx_type: u8) -> Option<Self> {
        let forks = <Self as strum::VariantArray>::VARIANTS;
        forks.iter().copied().find(|fork| tx_type <= fork.rules().newest_type)
    }
}
