use super::new_volume::{Placement, volume_name};
use super::plan::{Facts, Plan};
use crate::kubernetes::objects::{AccessMode, Claim, Class, Unprovisioned};

const NAME: &str = "ceph.com/rbd";

/// A new 1 GiB claim of our class, on 1.30.
struct World {
    claim: Claim,
    state: Unprovisioned,
    class: Class,
    volume_exists: bool,
    minor_version: u32,
}

impl World {
    fn new() -> Self {
        let parameters = [("monitors", "m"), ("adminSecretName", "s"), ("adminId", "client.kube")];
        let parameters = parameters.map(|(name, value)| (name.into(), value.into())).into();
        Self {
            claim: Claim { request: 1 << 30, ..Default::default() },
            state: Unprovisioned { provisioner: Some(NAME.into()), ..Default::default() },
            class: Class { provisioner: NAME.into(), parameters, ..Default::default() },
            volume_exists: false,
            minor_version: 30,
        }
    }

    /// The finalizer is set, and the image may exist.
    fn begun(&mut self) -> &mut Self {
        let placement = Placement::new(&self.claim, &self.class).unwrap().describe();
        self.state.has_our_finalizer = true;
        self.state.placement = Some(placement);
        self
    }

    fn deleted(&mut self) -> &mut Self {
        self.claim.is_deleting = true;
        self
    }

    fn bound_to(&mut self, volume: &str) {
        self.claim.volume = volume.into();
        self.state.provisioner = None;
    }

    fn set(&mut self, parameter: &str, value: &str) {
        self.class.parameters.insert(parameter.into(), value.into());
    }

    fn plan(&self) -> Plan {
        let claim = &Claim { unprovisioned: Some(self.state.clone().into()), ..self.claim.clone() };
        let Self { volume_exists, minor_version, .. } = *self;
        let max_size = "1Ti".parse().unwrap();
        Facts { provisioner: NAME, claim, class: Some(&self.class), volume_exists, minor_version, max_size }
            .plan()
    }
}

#[test]
fn each_state_of_a_claim_has_its_plan() {
    type Change = fn(&mut World);
    let cases: [(Change, &str); 20] = [
        (|_| {}, "Provision"),
        (|w| _ = w.begun(), "Provision"),
        (|w| w.class.provisioner = "other".into(), "Nothing"),
        (|w| w.state.provisioner = None, "Nothing"),
        (|w| w.class.volume_binding_mode = Some("WaitForFirstConsumer".into()), "Nothing"),
        (|w| w.volume_exists = true, "Nothing"),
        (|w| _ = w.deleted(), "Nothing"),
        (|w| w.minor_version = 31, "Unmountable(31)"),
        (|w| w.state.access_modes = vec![AccessMode::ReadWriteMany], "access mode ReadWriteMany"),
        (|w| w.claim.request = 2 << 40, "--max-image-size"),
        (|w| w.set("userId", "a/b"), "parameter userId"),
        (|w| w.begun().volume_exists = true, "Release"),
        (|w| w.begun().deleted().volume_exists = true, "Release"),
        (|w| w.begun().deleted().bound_to(&volume_name(&Claim::default())), "Release"),
        (|w| _ = w.begun().deleted(), "Withdraw"),
        (|w| w.begun().deleted().minor_version = 31, "Withdraw"),
        (|w| w.begun().bound_to("another"), "Withdraw"),
        (|w| w.begun().deleted().state.finalizer_owner = Some("other".into()), "Nothing"),
        (|w| w.begun().deleted().set("pool", "other"), "another pool or cluster"),
        (|w| w.begun().deleted().class.parameters.clear(), "gone or was replaced"),
    ];
    for (number, (change, expected)) in cases.into_iter().enumerate() {
        let mut world = World::new();
        change(&mut world);
        let plan = format!("{:?}", world.plan());
        assert!(plan.contains(expected), "case {number}: {plan}");
    }
}

#[test]
fn a_volume_names_its_user_as_kubelet_needs_it() {
    let Plan::Provision(new) = World::new().plan() else { panic!() };
    assert_eq!(new.manifest(1, vec![]).spec.rbd.unwrap().user.unwrap(), "kube");
}
