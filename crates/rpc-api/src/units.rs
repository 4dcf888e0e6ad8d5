//! Amounts as people read them. No digit is lost, so one can be typed back in.

use alloy_primitives::utils::{ParseUnits, Unit};
use alloy_primitives::{U128, U256};

fn in_unit(wei: U256, unit: Unit, name: &str) -> String {
    let digits = ParseUnits::U256(wei).format_units(unit);
    format!("{} {name}", digits.trim_end_matches('0').trim_end_matches('.'))
}

/// A price for a unit of gas.
pub fn gwei(wei: U128) -> String {
    in_unit(U256::from(wei), Unit::GWEI, "gwei")
}

/// A sum of money: in ether, or in gwei if it is under a millionth of one.
pub fn amount(wei: U256) -> String {
    match wei.is_zero() || wei >= Unit::TWEI.wei() {
        true => in_unit(wei, Unit::ETHER, "ether"),
        false => in_unit(wei, Unit::GWEI, "gwei"),
    }
}
