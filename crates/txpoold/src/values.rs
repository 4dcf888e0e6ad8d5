//! The values of settings, as people write them.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use alloy_primitives::U256;
use alloy_primitives::utils::{ParseUnits, Unit};
use bytesize::ByteSize;

/// A whole number, decimal or with `0x`.
pub(crate) fn number<T: TryFrom<U256>>(text: &str) -> Result<T, String> {
    let number = Some(text.trim())
        .filter(|text| !text.is_empty())
        .and_then(|text| text.parse::<U256>().ok());
    T::try_from(number.ok_or("expected a whole number, such as 16 or 0x10")?)
        .map_err(|_| "too large".into())
}

pub(crate) fn count(text: &str) -> Result<usize, String> {
    number(text).and_then(above_zero)
}

/// `2s`, `3h`, `1h30m`, or plain seconds.
pub(crate) fn duration(text: &str) -> Result<Duration, String> {
    // Clocks cannot add much more than this.
    const LONGEST: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);
    let duration = match text.trim().parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text.trim()).ok(),
    };
    match duration.ok_or("expected a duration, such as 2s, 3h or plain seconds")? {
        duration if duration > LONGEST => Err("longer than 100 years".into()),
        duration => Ok(duration),
    }
}

pub(crate) fn period(text: &str) -> Result<Duration, String> {
    duration(text).and_then(above_zero)
}

/// `4MiB`, `25MB`, or plain bytes.
pub(crate) fn size(text: &str) -> Result<usize, String> {
    let with_unit =
        || text.trim().parse::<ByteSize>().ok().and_then(|size| usize::try_from(size.0).ok());
    let bytes = number(text).ok().or_else(with_unit);
    above_zero(bytes.ok_or("expected a size, such as 4MiB or plain bytes")?)
}

/// A size in which a plain number counts MiB, as it does for geth's flag.
pub(crate) fn size_in_mib(text: &str) -> Result<usize, String> {
    number::<usize>(text).map_or_else(|_| size(text), |mib| above_zero(mib.saturating_mul(1 << 20)))
}

/// An amount of ether, in wei.
pub(crate) fn ether(text: &str) -> Result<U256, String> {
    match ParseUnits::parse_units(text.trim(), Unit::ETHER) {
        Ok(ParseUnits::U256(wei)) if !text.trim().is_empty() => Ok(wei),
        _ => Err("expected an amount of ether, such as 1 or 0.05".into()),
    }
}

pub(crate) fn ip_address(text: &str) -> Result<IpAddr, String> {
    match text.trim() {
        name if name.eq_ignore_ascii_case("localhost") => Ok(Ipv4Addr::LOCALHOST.into()),
        literal => {
            literal.parse().map_err(|_| "expected an IP address, such as 127.0.0.1 or ::1".into())
        }
    }
}

/// A value or an item of a list, which may have been pasted with spaces or quotes around it.
pub(crate) fn item<T: std::str::FromStr>(text: &str) -> Result<T, T::Err> {
    text.trim_matches(|it: char| it.is_whitespace() || "\"'`“”‘’".contains(it)).parse()
}

fn above_zero<T: Default + PartialEq>(value: T) -> Result<T, String> {
    if value == T::default() { Err("must be above zero".into()) } else { Ok(value) }
}
