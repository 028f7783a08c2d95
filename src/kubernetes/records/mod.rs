//! What is saved before an object is deleted that will be created again. All of it is a stored format.

mod deleted_claim;
mod growth;
mod handle;
mod holder;
mod moves;

pub use self::deleted_claim::{DeletedClaim, Lifetime, TrashedVolume, UndeleteStage};
pub use self::growth::{ClaimGrowth, Growth, GrowthStage, RETENTION, TemplateGrowth, deletes_claims};
pub use self::handle::{RecordHandle, Records, Saveable, stable_hash};
pub use self::holder::Holder;
pub use self::moves::{Form, SavedClass, SavedImage, SavedMove};
