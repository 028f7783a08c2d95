//! Ceph's `rbd_default_*` options, which say what a new image is like where its creator does not.

use super::{Error, Features, ObjectSize, PoolName, Result};

/// What one source of settings says.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ImageDefaults {
    pub features: Option<Features>,
    pub object_size: Option<ObjectSize>,
    /// The inner `None` is an empty setting, which outranks the sources behind it.
    pub data_pool: Option<Option<PoolName>>,
}

impl ImageDefaults {
    pub const OPTIONS: [&str; 3] = ["rbd_default_features", "rbd_default_order", "rbd_default_data_pool"];

    /// Takes the value of one of the `OPTIONS`, unless an earlier source has given it.
    pub fn offer(&mut self, option: &str, value: &str) -> Result<()> {
        match (option, value.trim()) {
            ("rbd_default_features", value) if self.features.is_none() && !value.is_empty() => {
                self.features = Some(features(value)?);
            }
            ("rbd_default_order", value) if self.object_size.is_none() && !value.is_empty() => {
                let order =
                    value.parse().map_err(|_| Error::invalid("an order is a number from 12 to 25"))?;
                self.object_size = Some(ObjectSize::of_order(order)?);
            }
            ("rbd_default_data_pool", value) if self.data_pool.is_none() => {
                self.data_pool = Some((!value.is_empty()).then(|| value.parse()).transpose()?);
            }
            _ => {}
        }
        Ok(())
    }

    /// Fills the gaps from a source of lower rank.
    pub fn or(self, other: Self) -> Self {
        Self {
            features: self.features.or(other.features),
            object_size: self.object_size.or(other.object_size),
            data_pool: self.data_pool.or(other.data_pool),
        }
    }
}

/// Ceph takes a sum of bits, or names. It sets `striping` and `data-pool` by itself, where they apply.
fn features(setting: &str) -> Result<Features> {
    if let Ok(bits) = setting.parse() {
        return Features::from_names(Features(bits).chosen().names());
    }
    Features::from_names(setting.split(',').filter(|name| !["striping", "data-pool"].contains(&name.trim())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_source_that_says_something_wins() {
        let mut defaults = ImageDefaults::default();
        for values in [["", "", ""], ["layering, striping", "23", "data"], ["nonsense", "1", "a/b"]] {
            for (option, value) in ImageDefaults::OPTIONS.into_iter().zip(values) {
                defaults.offer(option, value).unwrap();
            }
        }
        let features = Some(Features::LAYERING);
        let object_size = ObjectSize::new(8 << 20).ok();
        assert_eq!(defaults, ImageDefaults { features, object_size, data_pool: Some(None) });
    }

    #[test]
    fn a_value_that_librbd_would_refuse_is_an_error() {
        for (option, value) in ImageDefaults::OPTIONS.into_iter().zip(["8", "64", "a/b"]) {
            assert!(ImageDefaults::default().offer(option, value).is_err(), "{option}");
        }
    }
}
