use std::fmt;

use super::{Error, Result};

/// Feature names by bit position, as in librbd's features.h.
const NAMES: [&str; 12] = [
    "layering",
    "striping",
    "exclusive-lock",
    "object-map",
    "fast-diff",
    "deep-flatten",
    "journaling",
    "data-pool",
    "operations",
    "migrating",
    "non-primary",
    "dirty-cache",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Features(pub u64);

impl Features {
    pub const LAYERING: Self = Self(1 << 0);
    pub const EXCLUSIVE_LOCK: Self = Self(1 << 2);
    pub const OBJECT_MAP: Self = Self(1 << 3);
    pub const FAST_DIFF: Self = Self(1 << 4);
    pub const DEEP_FLATTEN: Self = Self(1 << 5);
    pub const JOURNALING: Self = Self(1 << 6);
    pub const DATA_POOL: Self = Self(1 << 7);
    /// Those up to `operations`, which say nothing of whether an image can be opened.
    pub const ORDINARY: Self = Self((1 << 9) - 1);
    /// Those with which each object holds one stretch of the data, and nothing records which objects exist.
    pub const PLAIN_OBJECTS: Self = Self(Self::CHOOSABLE.0 & !Self::FAST_DIFF.0 | Self::DATA_POOL.0);
    /// The rest are set by Ceph itself.
    const CHOOSABLE: Self = Self(
        Self::LAYERING.0
            | Self::EXCLUSIVE_LOCK.0
            | Self::OBJECT_MAP.0
            | Self::FAST_DIFF.0
            | Self::DEEP_FLATTEN.0
            | Self::JOURNALING.0,
    );

    /// The features that a new image gets for these names or comma-separated lists of names.
    pub fn from_names(lists: impl IntoIterator<Item: AsRef<str>>) -> Result<Self> {
        let mut features = Self(0);
        for list in lists {
            for name in list.as_ref().split(',').map(str::trim).filter(|name| !name.is_empty()) {
                let spelled = name.to_ascii_lowercase().replace('_', "-");
                let bit =
                    NAMES.iter().position(|known| *known == spelled).map(|position| Self(1 << position));
                features.0 |= bit
                    .filter(|&bit| Self::CHOOSABLE.contains(bit))
                    .ok_or_else(|| {
                        Error::invalid(format!("unknown feature {name:?}; choose from {}", Self::CHOOSABLE))
                    })?
                    .0;
            }
        }
        for (feature, needed) in [
            (Self::FAST_DIFF, Self::OBJECT_MAP),
            (Self::OBJECT_MAP, Self::EXCLUSIVE_LOCK),
            (Self::JOURNALING, Self::EXCLUSIVE_LOCK),
        ] {
            if features.contains(feature) && !features.contains(needed) {
                return Err(Error::invalid(format!("feature {feature} also needs {needed}")));
            }
        }
        // librbd adds this one silently.
        Ok(if features.contains(Self::OBJECT_MAP) { features.union(Self::FAST_DIFF) } else { features })
    }

    pub fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    pub fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn chosen(self) -> Self {
        Self(self.0 & Self::CHOOSABLE.0)
    }

    pub fn names(self) -> Vec<String> {
        let name = |bit: usize| NAMES.get(bit).map_or_else(|| format!("bit-{bit}"), ToString::to_string);
        (0..64).filter(|bit| self.0 >> bit & 1 == 1).map(name).collect()
    }
}

impl fmt::Display for Features {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0 == 0 { f.write_str("no features") } else { f.write_str(&self.names().join(", ")) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_become_the_bits_that_librbd_will_store() {
        for (list, expected) in [
            ("", Ok(0)),
            ("layering", Ok(1)),
            ("Layering, exclusive_lock,", Ok(5)),
            ("exclusive-lock,object-map", Ok(28)),
            ("object-map", Err("feature object-map also needs exclusive-lock")),
            ("exclusive-lock,fast-diff", Err("feature fast-diff also needs object-map")),
            ("migrating", Err("unknown feature \"migrating\"")),
            ("layring", Err("unknown feature \"layring\"")),
        ] {
            let actual = Features::from_names([list]);
            let actual =
                actual.as_ref().map(|features| features.0).map_err(|e| e.message.split(';').next().unwrap());
            assert_eq!(actual, expected, "{list}");
        }
    }
}
