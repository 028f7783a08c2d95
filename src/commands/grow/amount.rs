//! What `--size` takes.

use std::fmt;
use std::str::FromStr;

use crate::model::size::{MIB, exact_quantity, parse_typed};
use crate::model::{Error, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Amount {
    To(u64),
    By(u64),
    ByPercent(u32),
}

impl Amount {
    pub fn is_relative(self) -> bool {
        !matches!(self, Self::To(_))
    }

    pub fn applied_to(self, bytes: u64) -> u64 {
        match self {
            Self::To(size) => size,
            Self::By(more) => bytes.saturating_add(more),
            Self::ByPercent(percent) => {
                let exact = (u128::from(bytes) * (100 + u128::from(percent))).div_ceil(100);
                exact.next_multiple_of(MIB.into()).try_into().unwrap_or(u64::MAX)
            }
        }
    }
}

impl FromStr for Amount {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        let amount = match (text.strip_prefix('+').map(str::trim), text.ends_with('%')) {
            _ if text.starts_with('-') => return Err(Error::invalid("a claim cannot shrink")),
            (None, true) => return Err(Error::invalid(format!("to add a share, write +{text}"))),
            (None, false) => Self::To(parse_typed(text)?),
            (Some(more), false) => Self::By(parse_typed(more)?),
            (Some(share), true) => {
                let percent = share.trim_end_matches('%').trim().parse();
                Self::ByPercent(
                    percent.map_err(|_| Error::invalid("write a share in whole percent, like +20%"))?,
                )
            }
        };
        match amount {
            Self::To(0) | Self::By(0) | Self::ByPercent(0) => Err(Error::invalid("it must be above zero")),
            amount => Ok(amount),
        }
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let typed = |bytes| {
            Some(exact_quantity(bytes))
                .filter(|text| text.parse::<u64>().is_err())
                .unwrap_or(format!("{bytes}B"))
        };
        match *self {
            Self::To(size) => f.write_str(&typed(size)),
            Self::By(more) => write!(f, "+{}", typed(more)),
            Self::ByPercent(percent) => write!(f, "+{percent}%"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::size::as_written;

    #[test]
    fn a_size_is_absolute_or_relative() {
        for (text, of_10_gibibytes) in [
            ("20Gi", Ok("20Gi")),
            (" 20 G", Ok("20G")),
            ("1.5TiB", Ok("1536Gi")),
            ("1.2Gi", Ok("1.2Gi")),
            ("20.35 GiB", Ok("20.35Gi")),
            ("1.2G", Ok("1200M")),
            ("+5Gi", Ok("15Gi")),
            ("+ 20 %", Ok("12Gi")),
            ("+1%", Ok("10343Mi")),
            ("20%", Err("write +20%")),
            ("+2.5%", Err("whole percent")),
            ("-1Gi", Err("cannot shrink")),
            ("+5", Err("no unit")),
            ("+0%", Err("above zero")),
        ] {
            match (text.parse::<Amount>(), of_10_gibibytes) {
                (Ok(amount), Ok(size)) => {
                    assert_eq!(
                        (as_written(amount.applied_to(10 << 30)), amount.to_string().parse()),
                        (size.into(), Ok(amount))
                    );
                }
                (Err(error), Err(part)) => assert!(error.message.contains(part), "{text}: {error}"),
                (found, _) => panic!("{text}: {found:?}"),
            }
        }
    }
}
