//! From a PV or a class to its cluster, its image and the credentials that open it.

mod credentials;
mod csi_config;
mod csi_search;
mod error;
mod locator;
mod memo;
mod node_addresses;
mod place;

pub use self::credentials::{Login, MonitorMapping, kubelet_objection};
pub use self::error::{ClaimError, VolumeError};
pub use self::locator::{ClaimLocation, Location, Locator, LocatorOptions, Route};
pub use self::node_addresses::addresses_for_nodes;
pub use self::place::Place;
