//! What the jobs make sure of before they change an image.

mod librbd_gaps;
pub(super) mod unfinished;
pub(super) mod users;

pub use self::librbd_gaps::{
    check_data_pool_of, check_discardable, check_expected_id, check_lock_owner, check_own_name,
    check_removable, check_unused, foreign_snapshots, identify, name_obstacle, not_changeable, some_of,
};
pub use self::users::RehearseDelete;
