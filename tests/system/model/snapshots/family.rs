//! What one image, its snapshots and their clones must hold, and the check of that after a round.

use std::collections::BTreeMap;

use super::actions::{Action, CLONES, DONE, LOST};
use crate::harness::*;

/// The first bytes of two objects, which the outsider always writes together.
type Data = [u64; 2];

pub struct Family {
    pub name: &'static str,
    pub size: i64,
    pub data: Data,
    /// With their ids.
    snapshots: BTreeMap<String, (String, Data)>,
    clones: BTreeMap<&'static str, Data>,
}

/// The calls of a round with their answers. One that got none is followed by its repeats.
pub struct Round(pub Vec<(Action, String)>);

impl Round {
    fn may_have(&self, action: Action) -> bool {
        self.0.iter().any(|(done, answer)| *done == action && [DONE, LOST].contains(&&**answer))
    }

    fn done(&self) -> impl Iterator<Item = Action> {
        self.0.iter().filter(|(_, answer)| answer == DONE).map(|(action, _)| *action)
    }
}

impl Family {
    pub fn new(name: &'static str, size: i64) -> Self {
        Self { name, size, data: [0, 0], snapshots: BTreeMap::new(), clones: BTreeMap::new() }
    }

    pub fn check(&mut self, round: &Round, outsider: &mut Outsider) {
        let (size, data) = view(outsider, self.name).expect("the image is lost");
        let sizes = round
            .done()
            .filter_map(|action| if let Action::Grow { size } = action { Some(size) } else { None });
        assert!(size >= sizes.fold(self.size, i64::max), "the image has shrunk to {size}");
        // A snapshot of this round has the data from before or after the round's rollback.
        let data_of = |name: &str| {
            let is_new = round
                .0
                .iter()
                .any(|(action, _)| matches!(action, Action::Take { snapshot } if *snapshot == name));
            let known = self.snapshots.get(name).map(|(_, data)| *data);
            Vec::from_iter(known.into_iter().chain([self.data, data].into_iter().filter(|_| is_new)))
        };
        let targets = round.done().filter_map(|action| {
            if let Action::RollBack { snapshot } = action { Some(snapshot) } else { None }
        });
        let mut possible = Vec::from_iter(targets.flat_map(|name| {
            let old = self.snapshots.get(name).map(|(_, data)| *data);
            old.into_iter().chain(data_of(name).contains(&self.data).then_some(self.data))
        }));
        // An interrupted rollback whose snapshot could be deleted had not begun, or had ended.
        for (action, answer) in &round.0 {
            if let (Action::RollBack { snapshot }, "SNAPSHOT_NOT_FOUND", true) =
                (action, &**answer, round.may_have(*action))
            {
                possible.extend(data_of(snapshot).into_iter().chain([self.data]));
            }
        }
        assert!(
            possible.contains(&data) || possible.is_empty() && data == self.data,
            "the image holds {data:?}"
        );

        let clones = self.check_clones(round, outsider, data_of);
        self.check_snapshots(round, outsider, data);
        self.size = size;
        self.data = data;
        self.clones = clones;
    }

    fn check_snapshots(&mut self, round: &Round, outsider: &mut Outsider, data_now: Data) {
        let may_be_deleted = |name: &str| {
            round.0.iter().any(|(action, _)| {
                matches!(action, Action::Delete { snapshot } if *snapshot == name) && round.may_have(*action)
            })
        };
        let rollbacks =
            round.0.iter().filter(|(action, _)| matches!(action, Action::RollBack { .. })).count();
        let mut found = BTreeMap::new();
        for pair in outsider.run(format!("snapshots {}", self.name)) {
            let (name, id) = pair.split_once('=').unwrap();
            let (_, data) = view(outsider, &format!("{}@{name}", self.name)).unwrap();
            let is_right = match self.snapshots.get(name) {
                Some((old_id, old)) if old_id == id => *old == data,
                // A later attempt of the round saves what an earlier one has left, which may be a mixture.
                _ if name.starts_with("before-rollback-") => data == self.data || rollbacks > 1,
                _ => [self.data, data_now].contains(&data),
            };
            assert!(is_right, "snapshot {name} holds {data:?}");
            found.insert(name.to_owned(), (id.to_owned(), data));
        }
        for (name, old) in &self.snapshots {
            assert!(found.get(name) == Some(old) || may_be_deleted(name), "snapshot {name} is lost");
        }
        for action in round.done() {
            match action {
                Action::Take { snapshot } => {
                    assert!(
                        found.contains_key(snapshot) || may_be_deleted(snapshot),
                        "{snapshot} was not taken"
                    );
                }
                Action::Delete { snapshot } => {
                    let is_gone = !found.contains_key(snapshot) || round.may_have(Action::Take { snapshot });
                    assert!(is_gone, "{snapshot} was not deleted");
                }
                _ => {}
            }
        }
        self.snapshots = found;
    }

    fn check_clones(
        &self,
        round: &Round,
        outsider: &mut Outsider,
        data_of: impl Fn(&str) -> Vec<Data>,
    ) -> BTreeMap<&'static str, Data> {
        let mut found = BTreeMap::new();
        for name in CLONES {
            let mut possible = Vec::from_iter(self.clones.get(name).copied());
            for action in round.done() {
                if let Action::Clone { snapshot, clone, .. } = action
                    && clone == name
                {
                    possible.extend(data_of(snapshot));
                }
            }
            let may_be_deleted = round.may_have(Action::DeleteClone { clone: name });
            match view(outsider, &format!("{}-{name}", self.name)) {
                Some((_, data)) => {
                    assert!(possible.contains(&data), "clone {name} holds {data:?}");
                    found.insert(name, data);
                }
                None => assert!(possible.is_empty() || may_be_deleted, "clone {name} is lost"),
            }
        }
        found
    }
}

fn view(outsider: &mut Outsider, name: &str) -> Option<(i64, Data)> {
    match outsider.attempt(format!("view {name}")) {
        Ok(values) => Some((values[0].parse().unwrap(), [1, 2].map(|n| values[n].parse().unwrap()))),
        Err(libc::ENOENT) => None,
        Err(errno) => panic!("reading {name}: errno {errno}"),
    }
}
