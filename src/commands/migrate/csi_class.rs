//! What the class named by `--csi-class` says about ceph-csi. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::kubernetes::api::{NamespacedName, as_manifest, remove};
use crate::kubernetes::objects::{Class, ClusterId, Volume};

/// A handle has at most 128 bytes, 64 of them for the rest.
const MAX_CLUSTER_ID_BYTES: usize = 64;
pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
pub const BINDING_MODE: &str = "volumeBindingMode";
const PREFIX: &str = "csi.storage.k8s.io/";
/// The parameters that say how a node maps any image. Others, such as `encrypted`, are true only of
/// images that ceph-csi made.
const MOUNT_PARAMETERS: [&str; 6] =
    ["mounter", "tryOtherMounters", "mapOptions", "unmapOptions", "cephLogDir", "cephLogStrategy"];

const EXPAND: &str = "controller-expand";

pub struct CsiClass {
    pub driver: String,
    pub cluster_id: String,
    parameters: BTreeMap<String, String>,
    /// Set if the provisioner's Secret stands in for the one that expands volumes.
    pub expand_note: Option<&'static str>,
}

pub struct CsiSecrets {
    pub provisioner: NamespacedName,
    pub node_stage: NamespacedName,
    pub expand: NamespacedName,
    pub publish: Option<NamespacedName>,
}

impl CsiSecrets {
    /// Each once, and without the provisioner's.
    pub fn others(&self) -> BTreeSet<&NamespacedName> {
        let all = [&self.node_stage, &self.expand].into_iter().chain(&self.publish);
        all.filter(|secret| **secret != self.provisioner).collect()
    }
}

#[derive(Debug, thiserror::Error)]
pub enum CsiClassError {
    #[error("it has no parameter {0}, so it is not a complete class of ceph-csi's RBD driver")]
    Lacks(String),
    #[error("it is a class of CephFS or NFS, not of RBD")]
    NotRbd,
    #[error("its clusterID is longer than {MAX_CLUSTER_ID_BYTES} bytes")]
    LongClusterId,
    #[error(
        "parameter {0} is a template that cannot be filled in from the names of the volume and its claim"
    )]
    Template(String),
}

impl CsiClass {
    pub fn new(class: &Class) -> Result<Self, CsiClassError> {
        let parameters = class.parameters.clone();
        let cluster_id =
            parameters.get("clusterID").ok_or_else(|| CsiClassError::Lacks("clusterID".into()))?;
        if parameters.contains_key("fsName") {
            return Err(CsiClassError::NotRbd);
        }
        if cluster_id.len() > MAX_CLUSTER_ID_BYTES {
            return Err(CsiClassError::LongClusterId);
        }
        let mut csi = Self {
            driver: class.provisioner.clone(),
            cluster_id: cluster_id.clone(),
            parameters,
            expand_note: None,
        };
        for part in ["name", "namespace"] {
            if let Some(role) =
                ["provisioner", "node-stage"].iter().find(|role| csi.template(role, part).is_none())
            {
                return Err(CsiClassError::Lacks(format!("{PREFIX}{role}-secret-{part}")));
            }
        }
        if csi.template(EXPAND, "name").zip(csi.template(EXPAND, "namespace")).is_none() {
            for part in ["name", "namespace"] {
                let text = csi.template("provisioner", part).map(|(_, text)| text.clone());
                csi.parameters.extend(text.map(|text| (format!("{PREFIX}{EXPAND}-secret-{part}"), text)));
            }
            csi.expand_note =
                Some("--csi-class names no Secret for expansion, so its provisioner's is used for that too");
        }
        Ok(csi)
    }

    /// Classes count as one if they would give the same volumes and classes, so those that an earlier run has replaced
    /// leave the choice as it was. The error says what there is to choose from.
    pub fn only_one<'a>(classes: impl Iterator<Item = &'a Class>) -> Result<Self, String> {
        let mut fitting = BTreeMap::new();
        let mut faults = BTreeSet::new();
        for class in classes.filter(|class| class.is_csi_rbd()) {
            match Self::new(class) {
                Ok(csi) => drop(fitting.insert(&*class.name, csi)),
                Err(error) => drop(faults.insert(format!("{}: {error}", class.name))),
            }
        }
        let names = Vec::from_iter(fitting.keys().copied()).join(", ");
        match fitting.pop_first() {
            None if faults.is_empty() => Err("the cluster has none".into()),
            None => Err(Vec::from_iter(faults).join("; ")),
            Some((_, first))
                if fitting
                    .values()
                    .all(|other| other.driver == first.driver && other.passed_on() == first.passed_on()) =>
            {
                Ok(first)
            }
            Some(_) => Err(format!("choose among {names}")),
        }
    }

    pub fn cluster(&self) -> ClusterId<'_> {
        ClusterId { driver: &self.driver, id: &self.cluster_id }
    }

    /// The parameters that a replaced class takes over.
    fn passed_on(&self) -> BTreeMap<String, String> {
        let mut parameters = self.parameters.clone();
        parameters.retain(|name, _| {
            // The provisioner refuses a class that names the file system in both ways.
            let is_of_the_old_class = ["pool", "dataPool", "journalPool", "topologyConstrainedPools"]
                .contains(&name.as_str())
                || name.trim_start_matches(PREFIX).eq_ignore_ascii_case("fstype");
            !is_of_the_old_class && !name.starts_with("encrypt")
        });
        parameters
    }

    /// The parameter that gives this part of a Secret's name, and its value.
    fn template(&self, role: &str, part: &str) -> Option<(&String, &String)> {
        let names = [format!("{PREFIX}{role}-secret-{part}"), format!("{PREFIX}secret-{part}")];
        names.iter().find_map(|name| self.parameters.get_key_value(name))
    }

    pub fn mount_parameters(&self) -> BTreeMap<String, String> {
        MOUNT_PARAMETERS
            .into_iter()
            .filter_map(|name| Some((name.into(), self.parameters.get(name)?.clone())))
            .collect()
    }

    pub fn secrets(&self, volume: &Volume) -> Result<CsiSecrets, CsiClassError> {
        let required = |role| {
            self.secret(role, volume)?
                .ok_or_else(|| CsiClassError::Lacks(format!("{PREFIX}{role}-secret-name")))
        };
        Ok(CsiSecrets {
            node_stage: required("node-stage")?,
            expand: required(EXPAND)?,
            publish: self.secret("controller-publish", volume)?,
            provisioner: required("provisioner")?,
        })
    }

    fn secret(&self, role: &str, volume: &Volume) -> Result<Option<NamespacedName>, CsiClassError> {
        let part = |part: &str| {
            let Some((name, template)) = self.template(role, part) else {
                return Ok(None);
            };
            let mut text = template.replace("${pv.name}", &volume.name);
            if let Some(claim) = &volume.claim {
                text =
                    text.replace("${pvc.namespace}", claim.namespace()).replace("${pvc.name}", claim.name());
            }
            // That leaves a claim's annotations, which its owner can forge.
            if text.contains('$') { Err(CsiClassError::Template(name.clone())) } else { Ok(Some(text)) }
        };
        Ok(part("namespace")?
            .zip(part("name")?)
            .map(|(namespace, name)| NamespacedName::new(&namespace, &name)))
    }

    /// The class that makes with ceph-csi what `old` made in-tree, and notes on where it has to differ.
    pub fn replacement(&self, old: &Class, old_object: &Value, has_topology: bool) -> (Value, Vec<String>) {
        let mut parameters = self.passed_on();
        let mut notes = Vec::from_iter(self.expand_note);
        if self.parameters.get("encrypted").is_some_and(|value| !value.eq_ignore_ascii_case("false")) {
            notes.push("it does not encrypt, unlike --csi-class, since ceph-csi could not then clone the moved volumes");
        }
        parameters.insert("pool".into(), old.parameter("pool").unwrap_or("rbd").into());
        parameters.insert(format!("{PREFIX}fstype"), old.parameter("fsType").unwrap_or("ext4").into());
        parameters.extend(old.parameter("dataPool").map(|pool| ("dataPool".into(), pool.into())));
        let mut manifest = as_manifest(old_object);
        if let Some(annotations) = manifest["metadata"].get_mut("annotations") {
            remove(annotations, &[LAST_APPLIED]);
        }
        manifest["provisioner"] = self.driver.as_str().into();
        manifest["parameters"] = serde_json::json!(parameters);
        if manifest[BINDING_MODE] == "WaitForFirstConsumer" && !has_topology {
            manifest[BINDING_MODE] = "Immediate".into();
            notes.push("it binds at once, since with WaitForFirstConsumer the driver would have to report a topology");
        }
        (manifest, notes.into_iter().map(String::from).collect())
    }
}
