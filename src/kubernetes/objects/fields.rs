//! The pieces that volumes, claims and classes have in common.

use internment::ArcIntern;
use serde::Deserialize;
use strum::{Display, EnumString};

use crate::model::size::parse_quantity;

/// A text that many records have, such as the name of a class or a pool. It is kept once.
pub type Text = ArcIntern<str>;

/// Longer than any valid name, so that a name cut to this length matches none.
pub const MAX_NAME_BYTES: usize = 512;

/// A claim's owner can write 256 KiB of anything where a name is expected.
pub fn cut(text: &str, max_bytes: usize) -> &str {
    &text[..text.floor_char_boundary(max_bytes)]
}

pub fn name_in(field: Option<String>) -> Option<Text> {
    field.filter(|name| !name.is_empty()).map(|name| cut(&name, MAX_NAME_BYTES).into())
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Display, EnumString)]
pub enum AccessMode {
    ReadWriteOnce,
    ReadOnlyMany,
    ReadWriteMany,
    ReadWriteOncePod,
    #[strum(to_string = "of an unknown kind")]
    Unknown,
}

pub fn access_modes(names: &[String]) -> Vec<AccessMode> {
    let mut modes = Vec::new();
    // The API server takes the same mode any number of times.
    for mode in names.iter().map(|name| name.parse().unwrap_or(AccessMode::Unknown)) {
        if !modes.contains(&mode) {
            modes.push(mode);
        }
    }
    modes
}

/// A map of resources, such as `capacity` or `requests`.
#[derive(Default, Deserialize)]
pub struct Resources {
    pub storage: Option<String>,
}

impl Resources {
    pub fn bytes(&self) -> Option<u64> {
        parse_quantity(self.storage.as_ref()?)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Requirements {
    pub requests: Resources,
}
