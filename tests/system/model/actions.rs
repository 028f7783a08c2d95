//! What the actors do, and how a round is chosen.

use fastrand::Rng;
use rbd_sidecar::client::Client;
use rbd_sidecar::v1;

use super::promises::Promises;
use crate::harness::*;

pub const NAMES: [&str; 4] = ["a", "b", "c", "with-object-map"];
pub const FIRST_SIZE: i64 = 4 * MIB;
/// Keeps a round cheap, since each reads the whole trash.
const MAX_ENTRIES: usize = 12;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Actor {
    Replica(usize),
    Outsider,
}

#[derive(Debug, Clone)]
pub enum Action {
    Create {
        name: String,
    },
    Grow {
        name: String,
        size: i64,
    },
    /// Zero seconds removes the image.
    Delete {
        name: String,
        seconds: i64,
    },
    Restore {
        name: String,
        id: Option<String>,
    },
    PurgeById {
        id: String,
    },
    // The rest are the outsider's alone. The replicas purge by themselves, every second.
    Open {
        name: String,
    },
    Write {
        id: String,
        stamp: u64,
    },
    GrowOpen {
        id: String,
        size: i64,
    },
    Close {
        id: String,
    },
    Purge {
        id: String,
    },
}

#[derive(Debug, PartialEq)]
pub enum Answer {
    Done,
    /// The image was already there, or already gone.
    Unchanged,
    Opened {
        id: String,
    },
    Grown {
        id: String,
    },
    Trashed {
        id: String,
        expires: i64,
    },
    Removed,
    /// With a reason, or the outsider's errno.
    Refused(String),
    /// The replica was killed.
    Lost,
}

#[derive(Debug)]
pub struct Step {
    pub actor: Actor,
    pub action: Action,
    pub answer: Answer,
}

/// One to three actions on one name, by different actors. The outsider's comes last.
pub fn plan(rng: &mut Rng, records: &Records, promises: &Promises) -> Vec<(Actor, Action)> {
    let name = rng.choice(NAMES).unwrap().to_owned();
    if let Some(action) = unshared_action(rng, &name, records, promises) {
        return vec![(Actor::Outsider, action)];
    }
    let first = rng.usize(..2);
    let mut plan = vec![(Actor::Replica(first), replica_action(rng, &name, records, promises))];
    if rng.bool() {
        // The same replica too, whose jobs share one Ceph client.
        let second = if rng.u8(..5) == 0 { first } else { 1 - first };
        plan.push((Actor::Replica(second), replica_action(rng, &name, records, promises)));
    }
    let open = promises.open_ids().into_iter().find(|id| records.listed.get(id) == Some(&name));
    let outside = match (open, rng.u8(..10)) {
        (Some(id), 0..5) => Action::Write { id, stamp: rng.u64(1..) },
        (Some(id), _) => Action::Close { id },
        (None, 0..3) => Action::Open { name },
        (None, 3) => Action::Create { name },
        (None, _) => return plan,
    };
    plan.push((Actor::Outsider, outside));
    plan
}

fn replica_action(rng: &mut Rng, name: &str, records: &Records, promises: &Promises) -> Action {
    let name = name.to_owned();
    match rng.u8(..21) {
        0..6 => Action::Create { name },
        6..8 => {
            let listed = records.listed.iter().find(|(_, listed)| **listed == name);
            let size = listed.map_or(FIRST_SIZE, |(id, _)| promises.size_of(id));
            Action::Grow { name, size: size + rng.i64(1..3) * MIB }
        }
        8..15 => Action::Delete { name, seconds: rng.choice([0, 1, 1, 3600, 3600]).unwrap() },
        15 => Action::Restore { name, id: None },
        16 => {
            Action::PurgeById { id: rng.choice(records.trash.keys()).map_or("absent".into(), String::clone) }
        }
        _ => Action::Restore { name, id: rng.choice(records.trash.keys()).cloned() },
    }
}

/// What docs/safety.md says must not race with a call, since librbd alone would lose that race too.
/// It does race with the replicas' purges.
fn unshared_action(rng: &mut Rng, name: &str, records: &Records, promises: &Promises) -> Option<Action> {
    let is_restorable = |(id, entry): &(&String, &Entry)| {
        entry.is_settled && !entry.is_removal && !records.listed.contains_key(*id) && promises.is_whole(id)
    };
    let restorable = rng.choice(Vec::from_iter(records.trash.iter().filter(is_restorable)));
    let open = promises.open_ids();
    let name = name.to_owned();
    let listed = records.listed.iter().find(|(_, listed)| **listed == name).map(|(id, _)| id);
    match (rng.u8(..40), listed, restorable) {
        (_, _, Some((id, _))) if records.trash.len() > MAX_ENTRIES => Some(Action::Purge { id: id.clone() }),
        (0..3, None, Some((id, _))) => Some(Action::Restore { name, id: Some(id.clone()) }),
        (0..3, Some(id), _) if open.contains(id) => {
            Some(Action::GrowOpen { id: id.clone(), size: promises.size_of(id) + MIB })
        }
        (0, Some(id), _) if promises.is_whole(id) && !records.trash.contains_key(id) => {
            Some(Action::Delete { name, seconds: 7200 })
        }
        _ => None,
    }
}

impl Action {
    pub fn verb(&self) -> &'static str {
        match self {
            Self::Create { .. } => "create",
            Self::Grow { .. } | Self::GrowOpen { .. } => "grow",
            Self::Delete { .. } => "delete",
            Self::Restore { .. } => "restore",
            Self::PurgeById { .. } => "purge by id",
            Self::Open { .. } => "open",
            Self::Write { .. } => "write",
            Self::Close { .. } => "close",
            Self::Purge { .. } => "purge",
        }
    }

    pub async fn call(&self, client: Client, pool: &str) -> Answer {
        match self.request(client, pool).await.map_err(Failure::from) {
            Ok(answer) => answer,
            Err(failure) if failure.reason.is_empty() => Answer::Lost,
            Err(failure) => Answer::Refused(format!("{} ({})", failure.reason, failure.message)),
        }
    }

    async fn request(&self, mut client: Client, pool: &str) -> tonic::Result<Answer> {
        let image = |name| reference(&format!("{pool}/{name}"));
        let done_if = |is_changed| if is_changed { Answer::Done } else { Answer::Unchanged };
        Ok(match self {
            Self::Create { name } => {
                let names = vec!["layering,exclusive-lock,object-map".into()];
                let request = v1::CreateImageRequest {
                    image: image(name),
                    size_bytes: FIRST_SIZE,
                    features: has_object_map(name).then_some(v1::Features { names }),
                    ..Default::default()
                };
                done_if(client.create_image(request).await?.into_inner().created)
            }
            Self::Grow { name, size } => {
                let request =
                    v1::ResizeImageRequest { image: image(name), size_bytes: *size, ..Default::default() };
                Answer::Grown { id: client.resize_image(request).await?.into_inner().image.unwrap().id }
            }
            Self::Delete { name, seconds } => {
                let request = v1::DeleteImageRequest {
                    image: image(name),
                    allow_missing: true,
                    trash_period: Some(prost_types::Duration { seconds: *seconds, nanos: 0 }),
                    ..Default::default()
                };
                let reply = client.delete_image(request).await?.into_inner();
                match (reply.outcome(), reply.trash_entry) {
                    (_, Some(entry)) => {
                        Answer::Trashed { id: entry.id, expires: entry.expire_time.unwrap().seconds }
                    }
                    (v1::DeleteOutcome::Removed, None) => Answer::Removed,
                    (_, None) => Answer::Unchanged,
                }
            }
            Self::Restore { name, id } => {
                let id = id.clone().unwrap_or_default();
                let request = v1::RestoreImageRequest { image: image(name), id, cluster: None };
                done_if(client.restore_image(request).await?.into_inner().restored)
            }
            Self::PurgeById { id } => {
                let (pool, namespace) = pool.split_once('/').map(|(a, b)| (a.into(), b.into())).unwrap();
                let request = v1::PurgeTrashRequest {
                    pool,
                    allow_bound: false,
                    namespace,
                    id: id.clone(),
                    allow_missing: true,
                    cluster: None,
                };
                done_if(!client.purge_trash(request).await?.into_inner().purged.is_empty())
            }
            other => panic!("a replica cannot {other:?}"),
        })
    }

    pub fn perform(&self, outsider: &mut Outsider) -> Answer {
        let command = match self {
            // The bits of the same features that a replica asks for.
            Self::Create { name } => {
                format!("create {name} {}", if has_object_map(name) { 0b11101 } else { 1 })
            }
            Self::Delete { name, seconds } => format!("trash {name} {seconds}"),
            Self::Restore { name, id: Some(id) } => format!("restore {id} {name}"),
            Self::Open { name } => format!("open {name}"),
            Self::Write { id, stamp } => format!("write {id} {stamp}"),
            Self::GrowOpen { id, size } => format!("grow {id} {size}"),
            Self::Close { id } => format!("close {id}"),
            Self::Purge { id } => format!("purge {id}"),
            other => panic!("the outsider cannot {other:?}"),
        };
        match outsider.attempt(command) {
            Ok(mut values) => values.pop().map_or(Answer::Done, |id| Answer::Opened { id }),
            Err(errno) => Answer::Refused(format!("errno-{errno}")),
        }
    }
}

fn has_object_map(name: &str) -> bool {
    name == "with-object-map"
}

impl Answer {
    pub fn label(&self) -> &str {
        match self {
            Self::Done | Self::Grown { .. } => "done",
            Self::Unchanged => "unchanged",
            Self::Opened { .. } => "opened",
            Self::Trashed { .. } => "trashed",
            Self::Removed => "removed",
            Self::Refused(reason) => reason.split(' ').next().unwrap(),
            Self::Lost => "no answer",
        }
    }
}
