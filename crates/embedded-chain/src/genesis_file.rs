//! Reads a genesis file as networks publish it.
//!
//! The format is geth's, but each client has its habits. Besu ignores the case of the keys in
//! `config` and allows notes beside a balance, and numbers come in hex or decimal, quoted or not.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use alloy_eips::eip7840::BlobParams;
use alloy_genesis::{ChainConfig, Genesis, GenesisAccount};
use alloy_primitives::{Address, B256, Bytes, U256};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use crate::GenesisError;

/// The keys of `config` whose case matters to alloy, and that bear on the rules.
#[rustfmt::skip]
const CONFIG_KEYS: &[&str] = &[
    "chainId", "homesteadBlock", "daoForkBlock", "daoForkSupport", "eip150Block", "eip155Block",
    "eip158Block", "byzantiumBlock", "constantinopleBlock", "petersburgBlock", "istanbulBlock",
    "muirGlacierBlock", "berlinBlock", "londonBlock", "arrowGlacierBlock", "grayGlacierBlock",
    "mergeNetsplitBlock", "shanghaiTime", "cancunTime", "pragueTime", "osakaTime", "amsterdamTime",
    "bogotaTime", "bpo1Time", "bpo2Time", "bpo3Time", "bpo4Time", "bpo5Time",
    "terminalTotalDifficulty", "depositContractAddress", "blobSchedule",
];

/// Reads a genesis file of geth, Besu or Erigon.
pub fn read_genesis(path: &Path) -> Result<Genesis, GenesisError> {
    let path = path.to_owned();
    let bytes =
        fs::read(&path).map_err(|cause| GenesisError::Unreadable { path: path.clone(), cause })?;
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    let file: File = serde_json::from_str(&text)
        .map_err(|cause| GenesisError::Malformed { path: path.clone(), cause })?;
    let Some(Config(Some(config))) = file.config else {
        return Err(GenesisError::NoChainId { path });
    };
    let alloc = file.alloc.unwrap_or_default().into_iter();
    Ok(Genesis {
        config,
        alloc: alloc.map(|(address, Account(account))| (address, account)).collect(),
        nonce: file.nonce.unwrap_or_default().0,
        timestamp: file.timestamp.unwrap_or_default().0,
        extra_data: file.extra_data.unwrap_or_default(),
        gas_limit: file.gas_limit.unwrap_or_default().0,
        difficulty: file.difficulty.unwrap_or_default().0,
        mix_hash: file.mix_hash.unwrap_or_default().0,
        coinbase: Address::from_word(file.coinbase.unwrap_or_default().0),
        base_fee_per_gas: file.base_fee_per_gas.map(|fee| fee.0),
        excess_blob_gas: file.excess_blob_gas.map(|gas| gas.0),
        blob_gas_used: file.blob_gas_used.map(|gas| gas.0),
        slot_number: file.slot_number.map(|slot| slot.0),
        number: file.number.map(|number| number.0),
        parent_hash: file.parent_hash.map(|hash| hash.0),
    })
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct File {
    config: Option<Config>,
    alloc: Option<BTreeMap<Address, Account>>,
    nonce: Option<Number<u64>>,
    timestamp: Option<Number<u64>>,
    #[serde(alias = "extradata")]
    extra_data: Option<Bytes>,
    #[serde(alias = "gaslimit")]
    gas_limit: Option<Number<u64>>,
    difficulty: Option<Number<U256>>,
    #[serde(alias = "mixhash")]
    mix_hash: Option<Word>,
    coinbase: Option<Word>,
    #[serde(alias = "basefeepergas")]
    base_fee_per_gas: Option<Number<u128>>,
    excess_blob_gas: Option<Number<u64>>,
    blob_gas_used: Option<Number<u64>>,
    slot_number: Option<Number<u64>>,
    number: Option<Number<u64>>,
    #[serde(alias = "parenthash")]
    parent_hash: Option<Word>,
}

/// `None` without a chain id, for which alloy would assume mainnet's.
#[derive(Deserialize)]
#[serde(try_from = "Map<String, Value>")]
struct Config(Option<ChainConfig>);

impl TryFrom<Map<String, Value>> for Config {
    type Error = serde_json::Error;

    fn try_from(written: Map<String, Value>) -> Result<Self, Self::Error> {
        let mut config = Map::new();
        for (key, value) in written.into_iter().filter(|(_, value)| !value.is_null()) {
            let usual = CONFIG_KEYS.iter().find(|usual| usual.eq_ignore_ascii_case(&key));
            config.insert(usual.map_or(key, ToString::to_string), value);
        }
        let Some(id) = config.get_mut("chainId") else { return Ok(Self(None)) };
        *id = serde_json::from_str::<Number<u64>>(&id.to_string())?.0.into();
        // Files from before EIP-7840 had the update fraction leave it to the fork.
        for (fork, params) in [("cancun", BlobParams::cancun()), ("prague", BlobParams::prague())] {
            let entry = config.get_mut("blobSchedule").and_then(|schedule| schedule.get_mut(fork));
            if let Some(Value::Object(entry)) = entry {
                entry.entry("baseFeeUpdateFraction").or_insert(json!(params.update_fraction));
            }
        }
        serde_json::from_value(config.into()).map(|config| Self(Some(config)))
    }
}

#[derive(Deserialize)]
#[serde(try_from = "AccountFields")]
struct Account(GenesisAccount);

#[derive(Deserialize)]
struct AccountFields {
    balance: Option<Number<U256>>,
    nonce: Option<Number<u64>>,
    code: Option<Bytes>,
    storage: Option<BTreeMap<Word, Word>>,
}

impl TryFrom<AccountFields> for Account {
    type Error = &'static str;

    fn try_from(fields: AccountFields) -> Result<Self, Self::Error> {
        let AccountFields { balance, nonce, code, storage } = fields;
        // Other fields are ignored, so a misspelt balance would otherwise pass for none.
        if balance.is_none() && nonce.is_none() && code.is_none() {
            return Err("an account has no `balance`");
        }
        let slots =
            |slots: BTreeMap<Word, Word>| slots.into_iter().map(|(k, v)| (k.0, v.0)).collect();
        let account = GenesisAccount::default().with_balance(balance.unwrap_or_default().0);
        Ok(Self(
            account.with_nonce(nonce.map(|n| n.0)).with_code(code).with_storage(storage.map(slots)),
        ))
    }
}

/// A whole number in hex or decimal. It is read from its text, since JSON's numbers end at 64 bits.
#[derive(Default)]
struct Number<T>(T);

impl<'de, T: TryFrom<U256>> Deserialize<'de> for Number<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = <&RawValue>::deserialize(deserializer)?.get();
        let number = json.trim_matches('"').trim().parse::<U256>().ok();
        let number = number.and_then(|number| number.try_into().ok());
        number.map(Self).ok_or_else(|| {
            D::Error::custom(format!("{json} is not a whole number, or is too large for its field"))
        })
    }
}

/// Up to 32 bytes in hex, with or without `0x` and leading zeros.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
struct Word(B256);

impl TryFrom<String> for Word {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let lower = text.trim().to_ascii_lowercase();
        let word = U256::from_str_radix(lower.strip_prefix("0x").unwrap_or(&lower), 16);
        word.map(|word| Self(word.into())).map_err(|_| format!("{text:?} is not a word in hex"))
    }
}
