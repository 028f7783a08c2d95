//! What a class of ceph-csi's says about the driver, and the PV that it would make of an image. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use super::class::Class;
use super::csi_handle::{ClusterId, CsiHandle};
use super::driver_source::{CsiSource, MountFields};
use super::volume_notes::PROVISIONED_BY;
use crate::kubernetes::api::NamespacedName;
use crate::model::Layout;

/// A handle has at most 128 bytes, 64 of them for the rest.
const MAX_CLUSTER_ID_BYTES: usize = 64;
/// The annotations for its name and its namespace.
pub const DELETION_SECRET: [&str; 2] = [
    "volume.kubernetes.io/provisioner-deletion-secret-name",
    "volume.kubernetes.io/provisioner-deletion-secret-namespace",
];
const PREFIX: &str = "csi.storage.k8s.io/";
/// The parameters that say how a node maps any image. Others, such as `encrypted`, are true only of
/// images that ceph-csi made.
const MOUNT_PARAMETERS: [&str; 6] =
    ["mounter", "tryOtherMounters", "mapOptions", "unmapOptions", "cephLogDir", "cephLogStrategy"];

const EXPAND: &str = "controller-expand";

/// What ceph-csi needs to know of an image.
pub struct CsiImage<'a> {
    pub name: &'a str,
    /// `None` for a static volume.
    pub uuid: Option<&'a str>,
    pub pool: &'a str,
    pub pool_id: i64,
    pub layout: &'a Layout,
}

pub struct CsiClass {
    pub name: String,
    pub encrypts: bool,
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
            name: class.name.clone(),
            encrypts: class.encrypts(),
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
    pub fn passed_on(&self) -> BTreeMap<String, String> {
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

    fn mount_parameters(&self) -> BTreeMap<String, String> {
        MOUNT_PARAMETERS
            .into_iter()
            .filter_map(|name| Some((name.into(), self.parameters.get(name)?.clone())))
            .collect()
    }

    /// For the PV of this name.
    pub fn secrets(&self, volume: &str, claim: Option<&NamespacedName>) -> Result<CsiSecrets, CsiClassError> {
        let required = |role| {
            self.secret(role, volume, claim)?
                .ok_or_else(|| CsiClassError::Lacks(format!("{PREFIX}{role}-secret-name")))
        };
        Ok(CsiSecrets {
            node_stage: required("node-stage")?,
            expand: required(EXPAND)?,
            publish: self.secret("controller-publish", volume, claim)?,
            provisioner: required("provisioner")?,
        })
    }

    fn secret(
        &self,
        role: &str,
        volume: &str,
        claim: Option<&NamespacedName>,
    ) -> Result<Option<NamespacedName>, CsiClassError> {
        let part = |part: &str| {
            let Some((name, template)) = self.template(role, part) else {
                return Ok(None);
            };
            let mut text = template.replace("${pv.name}", volume);
            if let Some(claim) = claim {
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

    /// A PV's `spec.csi`, and the annotations that go with it.
    pub fn source(
        &self,
        secrets: &CsiSecrets,
        image: &CsiImage,
        mount: MountFields,
    ) -> (CsiSource, BTreeMap<String, String>) {
        let mut source = CsiSource {
            driver: self.driver.clone(),
            volume_handle: image.name.into(),
            volume_attributes: self.mount_parameters(),
            node_stage_secret_ref: Some((&secrets.node_stage).into()),
            mount,
            ..CsiSource::default()
        };
        let features = image.layout.features.chosen().names().join(",");
        let mut attributes =
            vec![("clusterID", &*self.cluster_id), ("pool", image.pool), ("imageFeatures", &*features)];
        let mut annotations = Vec::new();
        if let Some(uuid) = image.uuid {
            let handle =
                CsiHandle { cluster_id: self.cluster_id.clone(), pool_id: image.pool_id, uuid: uuid.into() };
            source.volume_handle = handle.to_string();
            // ceph-csi's controller cannot find a static volume. With these it would try to, and then never detach it.
            source.controller_expand_secret_ref = Some((&secrets.expand).into());
            source.controller_publish_secret_ref = secrets.publish.as_ref().map(Into::into);
            attributes.extend([("journalPool", image.pool), ("imageName", image.name)]);
            attributes.extend(image.layout.data_pool.as_deref().map(|pool| ("dataPool", pool)));
            annotations.push((PROVISIONED_BY, &*self.driver));
            annotations.extend(
                DELETION_SECRET
                    .into_iter()
                    .zip([secrets.provisioner.name(), secrets.provisioner.namespace()]),
            );
        } else {
            attributes.push(("staticVolume", "true"));
        }
        let owned = |(name, value): (&str, &str)| (name.to_owned(), value.to_owned());
        source.volume_attributes.extend(attributes.into_iter().map(owned));
        (source, annotations.into_iter().map(owned).collect())
    }

    /// The attributes with which a node opens an image that this class has encrypted.
    pub fn encryption_parameters(&self) -> impl Iterator<Item = (String, String)> {
        self.parameters.clone().into_iter().filter(|(name, _)| name.starts_with("encrypt"))
    }
}
