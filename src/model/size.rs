//! Sizes, in exact integer arithmetic.

use std::fmt;
use std::str::FromStr;

use super::{Error, Result};

pub const MIB: u64 = 1 << 20;
pub const GIB: u64 = 1 << 30;
const PREFIXES: &str = "KMGTPE";

/// A size to give an image: a positive whole number of MiB that fits an int64.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(u64);

impl Size {
    pub fn at_least(bytes: impl Into<i128>) -> Result<Self> {
        let bytes = bytes.into();
        if bytes <= 0 {
            return Err(Error::invalid(format!("the size must be above zero, not {bytes}")));
        }
        u64::try_from(bytes)
            .ok()
            .and_then(|bytes| bytes.checked_next_multiple_of(MIB))
            .filter(|&bytes| i64::try_from(bytes).is_ok())
            .map(Self)
            .ok_or_else(|| Error::invalid("the size overflows: it must be below 8 EiB"))
    }

    pub fn bytes(self) -> u64 {
        self.0
    }
}

impl FromStr for Size {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::at_least(parse_typed(text)?)
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&human(self.0))
    }
}

/// Bytes as people type them: `2Gi`, `1.5 GiB`, `500M`, `4096B`. Units mean what they mean to
/// Kubernetes. A bare number is refused: `rbd` would read MiB, and Kubernetes bytes.
pub fn parse_typed(text: &str) -> Result<u64> {
    let (number, unit) = split_number(text.trim());
    let upper = unit.trim_start().to_ascii_uppercase();
    let unreadable = || Error::invalid(format!("{text:?} is not a size; write it like 2Gi, 1.5GiB or 500M"));
    if upper.is_empty() && !number.is_empty() {
        return Err(Error::invalid(format!(
            "{number} has no unit, so it is ambiguous; write {number}Gi, {number}Mi or {number}B"
        )));
    }
    let scale = match upper.strip_suffix('B').unwrap_or(&upper) {
        "" => Some((0, 0)),
        prefix => match prefix.strip_suffix('I') {
            Some(prefix) => rank(prefix).map(|rank| (10 * rank, 0)),
            None => rank(prefix).map(|rank| (0, 3 * i64::from(rank))),
        },
    };
    let (twos, tens) = scale.ok_or_else(unreadable)?;
    scaled(number, twos, tens).ok_or_else(unreadable)
}

/// The shortest exact quantity, so that `20G` stays `20G`.
pub fn exact_quantity(bytes: u64) -> String {
    let decimal = [("T", 12), ("G", 9), ("M", 6)].into_iter().map(|(unit, tens)| (unit, 10_u64.pow(tens)));
    let exact = decimal
        .filter(|&(_, scale)| bytes.is_multiple_of(scale))
        .map(|(unit, scale)| format!("{}{unit}", bytes / scale));
    exact.chain([quantity(bytes)]).min_by_key(String::len).unwrap_or_default()
}

/// The quantity that a manifest has for this size. Kubernetes keeps the part of a byte in `1.2Gi`, so to it that
/// is not the whole number of bytes that it rounds up to.
pub fn as_written(bytes: u64) -> String {
    let fraction = |(unit, twos): (&str, u32)| {
        let thousandths = (u128::from(bytes) * 1000) >> twos;
        let number = format!("{}.{:03}", thousandths / 1000, thousandths % 1000);
        let is_whole_bytes = (thousandths << twos).is_multiple_of(1000);
        let text = format!("{}{unit}", number.trim_end_matches('0'));
        (!is_whole_bytes && parse_quantity(&text) == Some(bytes)).then_some(text)
    };
    [("Pi", 50), ("Ti", 40), ("Gi", 30), ("Mi", 20)]
        .into_iter()
        .find_map(fraction)
        .unwrap_or_else(|| exact_quantity(bytes))
}

/// A Kubernetes quantity, rounded up to bytes. One too large for 64 bits saturates.
pub fn parse_quantity(text: &str) -> Option<u64> {
    let (number, suffix) = split_number(text.strip_prefix('+').unwrap_or(text));
    let (twos, tens) = match suffix {
        "" => (0, 0),
        "n" => (0, -9),
        "u" => (0, -6),
        "m" => (0, -3),
        "k" => (0, 3),
        "M" | "G" | "T" | "P" | "E" => (0, 3 * i64::from(rank(suffix)?)),
        _ => match suffix.strip_suffix('i') {
            Some(prefix) => (10 * rank(prefix)?, 0),
            None => (0, suffix.strip_prefix(['e', 'E'])?.parse::<i32>().ok()?.into()),
        },
    };
    scaled(number, twos, tens)
}

/// The exact Kubernetes quantity, in the largest binary unit that divides it.
pub fn quantity(bytes: u64) -> String {
    let rank = if bytes == 0 { 0 } else { bytes.trailing_zeros() / 10 };
    match prefix(rank) {
        Some(prefix) => format!("{}{prefix}i", bytes >> (10 * rank)),
        None => bytes.to_string(),
    }
}

/// An exact size for people: `2 GiB`, `1.5 GiB`, `1908 MiB`.
pub fn human(bytes: u64) -> String {
    // Thousands of KiB are no easier to read than bytes.
    for rank in (if bytes < MIB { 1 } else { 2 }..=6).rev() {
        let unit = 1_u128 << (10 * rank);
        let hundredfold = u128::from(bytes) * 100;
        if let Some(prefix) = prefix(rank).filter(|_| u128::from(bytes) >= unit && hundredfold % unit == 0) {
            let number = format!("{}.{:02}", hundredfold / unit / 100, hundredfold / unit % 100);
            return format!("{} {prefix}iB", number.trim_end_matches('0').trim_end_matches('.'));
        }
    }
    format!("{bytes} B")
}

/// A measured amount for people, to a tenth of its unit: `3.7 GiB`.
pub fn rounded(bytes: u64) -> String {
    let rank = bytes.checked_ilog2().unwrap_or(0) / 10;
    let Some(prefix) = prefix(rank) else { return format!("{bytes} B") };
    let tenths = ((u128::from(bytes) * 20) >> (10 * rank)).div_ceil(2);
    format!("{} {prefix}iB", format!("{}.{}", tenths / 10, tenths % 10).trim_end_matches(".0"))
}

/// 1 for `K`, 2 for `M`, and so on.
pub fn rank(prefix: &str) -> Option<u32> {
    (1..).zip(PREFIXES.chars()).find(|(_, letter)| prefix.chars().eq([*letter])).map(|(rank, _)| rank)
}

pub fn prefix(rank: u32) -> Option<char> {
    PREFIXES.chars().nth(usize::try_from(rank.checked_sub(1)?).ok()?)
}

fn split_number(text: &str) -> (&str, &str) {
    text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()))
}

/// `number` × 2^`twos` × 10^`tens`, rounded up. Long multiplication keeps every digit.
fn scaled(number: &str, twos: u32, tens: i64) -> Option<u64> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: Vec<u32> =
        whole.chars().chain(fraction.chars()).map(|c| c.to_digit(10)).collect::<Option<_>>()?;
    if digits.is_empty() {
        return None;
    }
    let mut exponent = tens - i64::try_from(fraction.len()).ok()?;
    let mut lowest_first = digits.into_iter().rev().peekable();
    let mut carry = 0_u128;
    let mut total = 0_u128;
    let mut inexact = false;
    while carry > 0 || lowest_first.peek().is_some() {
        carry += u128::from(lowest_first.next().unwrap_or(0)) << twos;
        match u32::try_from(exponent) {
            Ok(power) => {
                total = total.saturating_add(10_u128.saturating_pow(power).saturating_mul(carry % 10))
            }
            Err(_) => inexact |= !carry.is_multiple_of(10),
        }
        carry /= 10;
        exponent += 1;
    }
    Some(u64::try_from(total.saturating_add(inexact.into())).unwrap_or(u64::MAX))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn typed_sizes() {
        for (text, bytes) in [
            ("2Gi", 2 * GIB),
            ("2GiB", 2 * GIB),
            (" 2 gib ", 2 * GIB),
            ("1.5Gi", 1536 * MIB),
            (".5Ti", 512 * GIB),
            ("2G", 2_000_000_000),
            ("2gb", 2_000_000_000),
            ("500m", 500_000_000),
            ("4096B", 4096),
        ] {
            assert_eq!(parse_typed(text), Ok(bytes), "{text}");
        }
        for (text, part) in [
            ("2", "ambiguous"),
            ("", "not a size"),
            ("Gi", "not a size"),
            ("-1Gi", "not a size"),
            ("1,5Gi", "not a size"),
            ("1.2.3Gi", "not a size"),
            ("2Xi", "not a size"),
            ("2iB", "not a size"),
            ("0Gi", "above zero"),
            ("8Ei", "overflows"),
            ("99999999999999999999999999999999999999999999Ti", "overflows"),
        ] {
            assert!(text.parse::<Size>().unwrap_err().message.contains(part), "{text}");
        }
    }

    #[test]
    fn kubernetes_quantities() {
        for (text, bytes) in [
            ("1.5Gi", Some(1536 * MIB)),
            ("2G", Some(2_000_000_000)),
            ("3e9", Some(3_000_000_000)),
            ("3E+9", Some(3_000_000_000)),
            ("1E", Some(1_000_000_000_000_000_000)),
            ("+5k", Some(5000)),
            ("1181116006400m", Some(1_181_116_007)),
            ("1.1Gi", Some(1_181_116_007)),
            ("9007199254740993", Some(9_007_199_254_740_993)),
            ("1.00000000000000000000000000000000000000000001Ki", Some(1025)),
            ("1e-2000000000", Some(1)),
            ("1e2000000000", Some(u64::MAX)),
            ("0e2000000000", Some(0)),
            ("1K", None),
            ("1GiB", None),
            ("-1", None),
            ("", None),
        ] {
            assert_eq!(parse_quantity(text), bytes, "{text}");
        }
    }

    #[test]
    fn printing_is_exact_and_rounding_is_the_least_possible() {
        assert_eq!(
            [human(1536 * MIB), human(1908 * MIB), human(10 * GIB), human(0)],
            ["1.5 GiB", "1908 MiB", "10 GiB", "0 B"]
        );
        let mut rng = fastrand::Rng::with_seed(2);
        for _ in 0..20_000 {
            let bytes = rng.u64(1..1 << 20) << rng.u32(..42);
            assert_eq!(parse_quantity(&quantity(bytes)), Some(bytes));
            assert_eq!(parse_typed(&human(bytes)), Ok(bytes));
            let rounded = Size::at_least(bytes).unwrap().bytes();
            assert!(rounded.is_multiple_of(MIB) && (bytes..bytes + MIB).contains(&rounded));

            let thousandths = rng.u64(..1 << 32);
            let text = format!("{}.{:03}Gi", thousandths / 1000, thousandths % 1000);
            assert_eq!(parse_quantity(&text), Some((thousandths * GIB).div_ceil(1000)), "{text}");
        }
    }

    #[test]
    fn a_measured_amount_is_rounded_to_the_nearest_tenth() {
        for (bytes, expected) in [
            (0, "0 B"),
            (1023, "1023 B"),
            (4 * MIB, "4 MiB"),
            (3_972_844_749, "3.7 GiB"),
            (u64::MAX, "16 EiB"),
        ] {
            assert_eq!(rounded(bytes), expected);
        }
    }
}
