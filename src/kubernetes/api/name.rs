use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

/// `NAMESPACE/NAME`, kept as one shared text because a store holds one for every claim.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct NamespacedName(pub Arc<str>);

impl NamespacedName {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self(format!("{namespace}/{name}").into())
    }

    pub fn namespace(&self) -> &str {
        split_key(&self.0).0.unwrap_or_default()
    }

    pub fn name(&self) -> &str {
        split_key(&self.0).1
    }

    /// A class's parameters can hold any text, and these two become part of a URL.
    pub fn is_valid(&self) -> bool {
        let is_name = |text: &str| {
            text.starts_with(|c: char| c.is_ascii_alphanumeric())
                && text.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
        };
        is_name(self.namespace()) && is_name(self.name())
    }
}

/// An object's key is `NAME`, or `NAMESPACE/NAME` if its kind has namespaces.
pub(super) fn split_key(key: &str) -> (Option<&str>, &str) {
    key.split_once('/').map_or((None, key), |(namespace, name)| (Some(namespace), name))
}

impl fmt::Display for NamespacedName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl FromStr for NamespacedName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Some(Self(text.trim().into())).filter(Self::is_valid).ok_or("write it as NAMESPACE/NAME")
    }
}
