//! The `recover` command.

use clap::Args;
use clap::builder::{NonEmptyStringValueParser, PossibleValuesParser, TypedValueParser};
use serde::Serialize;

use super::views::{UncheckedView, section, unchecked_section};
use crate::cli::connect::{Access, ClusterFlags, SelectionFlags};
use crate::cli::error::{CommandError, Exit};
use crate::cli::flags::{CsiInstanceFlag, object_name};
use crate::cli::frame::{Command, Format, Report};
use crate::cli::output::{cell, headed_table, line};
use crate::commands::by_cause::Affected;
use crate::commands::recover::{self, RecoverOptions, Recovery};
use crate::kubernetes::api::{NamespacedName, Selection};
use crate::kubernetes::objects::AccessMode;
use crate::model::size::human;
use crate::model::{ImageRef, PoolName};

#[derive(Args)]
#[command(mut_arg("selector", |flag| flag.hide(true)))]
pub struct Flags {
    /// Only these, even if one is open or has a rival for its claim's name
    #[arg(value_name = "POOL/[NAMESPACE/]IMAGE")]
    images: Vec<ImageRef>,
    #[command(flatten)]
    selection: SelectionFlags,
    /// Search this pool, in place of the classes' own
    #[arg(long, value_name = "POOL")]
    pool: Option<PoolName>,
    /// The name of the one image's claim, in the namespace of -n
    #[arg(long = "as", value_name = "CLAIM", value_parser = object_name, conflicts_with = "all_namespaces")]
    claim: Option<String>,
    /// Search only this class's pool, and give the PVs this class [default: the one that fits best]
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    class: Option<String>,
    /// [default: Filesystem if the image has a superblock, else Block]
    #[arg(long, value_name = "MODE", ignore_case = true, value_parser = ["Filesystem", "Block"])]
    volume_mode: Option<String>,
    /// [default: ReadWriteOnce]
    #[arg(long, value_name = "MODE")]
    #[arg(value_parser = PossibleValuesParser::new(["ReadWriteOnce", "ReadWriteOncePod", "ReadOnlyMany", "ReadWriteMany"]).try_map(|name| name.parse::<AccessMode>()))]
    access_mode: Option<AccessMode>,
    /// ceph-csi's --clustername, if it had one; images with another are left
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    cluster_name: Option<String>,
    /// Create the claims too, and their namespaces
    #[arg(long)]
    claims: bool,
    /// Without it, nothing changes
    #[arg(long)]
    apply: bool,
    #[command(flatten)]
    instance: CsiInstanceFlag,
    #[command(flatten)]
    cluster: ClusterFlags,
}

impl Command for Flags {
    type Report = RecoverOutput;

    async fn run(self, _: Format) -> Result<Self::Report, CommandError> {
        if self.claim.is_some() && self.images.len() != 1 {
            return Err(Exit::BadInput.because("--as is for one image; name it"));
        }
        let is_block = self.volume_mode.map(|mode| mode.eq_ignore_ascii_case("block"));
        if self.access_mode == Some(AccessMode::ReadWriteMany) && is_block != Some(true) {
            return Err(Exit::BadInput.because(
                "two nodes would corrupt a file system, so ReadWriteMany needs --volume-mode Block",
            ));
        }
        let context = self.cluster.connect(Access::unless(!self.apply), None).await?;
        let Selection { namespace, labels: None, .. } = self.selection.selection(&context.reader) else {
            return Err(Exit::BadInput
                .because("Ceph keeps no labels, so -l cannot select; use -n, or name the images"));
        };
        let is_named = !self.images.is_empty();
        let options = RecoverOptions {
            claim: namespace
                .as_ref()
                .zip(self.claim)
                .map(|(namespace, name)| NamespacedName::new(namespace, &name)),
            namespace,
            images: self.images,
            pool: self.pool,
            class: self.class,
            is_block,
            access_mode: self.access_mode,
            cluster_name: self.cluster_name,
            csi_instance: self.instance.csi_instance,
            creates_claims: self.claims,
        };
        let report = recover::run(&context, &options).await.map_err(|error| Exit::NotFound.because(error))?;
        // An image that was never a claim's is no failure of a run over the whole pool.
        let has_left =
            report.images.iter().any(|image| image.volume.is_err() && (is_named || image.was_ours));
        let images = Vec::from_iter(report.images.into_iter().map(RecoveryView::from));
        Ok(RecoverOutput {
            images,
            unchecked: report.unchecked.into_iter().map(Into::into).collect(),
            has_left,
        })
    }

    fn log_level(&self) -> tracing::Level {
        // What goes wrong is in the report.
        tracing::Level::ERROR
    }
}

#[derive(Serialize)]
pub struct RecoverOutput {
    images: Vec<RecoveryView>,
    unchecked: Vec<UncheckedView>,
    #[serde(skip)]
    has_left: bool,
}

#[derive(Serialize)]
struct RecoveryView {
    image: String,
    size_bytes: Option<u64>,
    claim: Option<String>,
    volume: Option<String>,
    class: Option<String>,
    volume_mode: Option<String>,
    fs_type: Option<String>,
    access_mode: Option<String>,
    mode_guessed: bool,
    state: &'static str,
    why: Option<String>,
    note: Option<String>,
}

impl From<Recovery> for RecoveryView {
    fn from(
        Recovery { image, size, claim, volume, is_mode_guessed, is_created, note, .. }: Recovery,
    ) -> Self {
        let manifest = volume.as_ref().ok();
        Self {
            image,
            size_bytes: size,
            claim: claim.map(|claim| claim.to_string()),
            volume: manifest.map(|it| it.metadata.name.clone()),
            class: manifest.map(|it| it.class().into()),
            volume_mode: manifest.and_then(|it| it.spec.volume_mode.clone()),
            fs_type: manifest.and_then(|it| it.source()?.mount().fs_type.clone()),
            access_mode: manifest.and_then(|it| it.spec.access_modes.first().cloned()),
            mode_guessed: is_mode_guessed && manifest.is_some(),
            state: match manifest {
                None => "left",
                Some(_) if is_created => "created",
                Some(_) => "ready",
            },
            why: volume.err(),
            note,
        }
    }
}

impl RecoveryView {
    fn row(&self) -> [String; 6] {
        let modes = self.fs_type.as_ref().or(self.volume_mode.as_ref()).zip(self.access_mode.as_ref());
        let modes = modes.map(|(mode, access)| {
            format!("{mode}, {access}{}", if self.mode_guessed { " (guessed)" } else { "" })
        });
        [
            cell(self.claim.as_ref()),
            self.image.clone(),
            cell(self.size_bytes.map(human)),
            cell(self.class.as_ref()),
            cell(modes),
            self.state.into(),
        ]
    }
}

impl Report for RecoverOutput {
    fn text(&self) -> String {
        let Self { images, unchecked, .. } = self;
        let heading = ["CLAIM", "IMAGE", "SIZE", "CLASS", "MODES", "STATE"];
        let none = || line("No image that was searched lacks a PV; -A selects all namespaces.");
        let mut sections = vec![if images.is_empty() {
            none()
        } else {
            headed_table(heading, images.iter().map(RecoveryView::row))
        }];
        sections.extend(section(
            "left",
            images.iter().filter_map(|view| Some(Affected::new(&view.image, view.why.as_ref()?))),
        ));
        sections.extend(section(
            "notes",
            images.iter().filter_map(|view| Some(Affected::new(&view.image, view.note.as_ref()?))),
        ));
        sections.extend(unchecked_section(unchecked));
        if images.iter().any(|view| view.state == "ready") {
            let advice = [
                "Another living Kubernetes cluster may own these images, and two that mount one would corrupt it.",
                "A claim whose modes differ from its PV's gets a new, empty volume; --volume-mode and --access-mode set them.",
                "Nothing was changed. Add --apply to create the PVs that are ready.",
            ];
            sections.push(advice.map(line).concat());
        }
        if images.iter().any(|view| view.state == "created") {
            sections.push(line("The PVs have Retain, and are reserved for their claims. Apply your manifests, then run `rbd-sidecar audit`."));
        }
        sections.join("\n")
    }

    fn exit(&self) -> Exit {
        if self.has_left { Exit::Refused } else { Exit::of_checks(false, !self.unchecked.is_empty()) }
    }
}
