//! The commands, and the help that groups them.

use std::fmt::Write;

use clap::{CommandFactory, Parser, Subcommand};

use super::cluster::{
    audit, chart_values, cleanup, grow, hand_back, migrate, recover, status, undelete, volumes,
};
use super::frame::Framed;
use super::image::{self, snapshot};
use super::serve::ServeFlags;

/// By what the user works on.
const GROUPS: [(&str, &[&str]); 6] = [
    ("The whole cluster", &["status", "audit", "cleanup", "recover"]),
    ("Claims and volumes", &["volumes", "grow", "undelete", "hand-back", "migrate"]),
    ("Images and pools", &["list", "info", "usage", "create", "resize", "delete"]),
    ("Snapshots", &["snapshot", "clone"]),
    ("The trash", &["restore", "purge"]),
    ("The program itself", &["serve", "chart-values", "completions", "help"]),
];

const SIZES_AND_EXIT_CODES: &str = "\
Sizes need a unit, since a bare number is MiB to rbd and bytes to Kubernetes:
  2Gi, 2GiB   2 × 1024³ bytes
  2G, 2GB     2 × 1000³ bytes, as in Kubernetes (rbd reads 2G as 2Gi)
Likewise K, M, T, P and B for bytes. Sizes round up to a whole MiB.

Exit codes:
  0 success          3 not found           6 not allowed
  1 other failure    4 already exists      7 unavailable; worth trying again
  2 bad input        5 refused in the image's or pool's present state
  audit, status: 8 findings, 9 no findings but something could not be checked
  purge: 5 an expired entry had to stay
  cleanup, recover: 5 something that was asked for is left
  volumes, cleanup, recover, undelete --list: 9 something could not be read
  migrate: 5 something is left as it was, 7 something is unfinished";

#[derive(Parser)]
#[command(version, about, after_help = SIZES_AND_EXIT_CODES)]
pub struct Arguments {
    #[command(subcommand)]
    pub action: Action,
}

#[derive(Subcommand)]
pub enum Action {
    /// Show the pools, the volumes, the problems and what to run next; changes nothing
    #[command(after_help = SIZES_AND_EXIT_CODES)]
    Status(Framed<status::Flags>),
    /// List what takes space and serves nobody; with --apply, remove what is named or has expired
    #[command(after_help = SIZES_AND_EXIT_CODES)]
    Cleanup(Framed<cleanup::Flags>),
    /// Give PVs to the images that have lost theirs; without --apply, print the plan
    #[command(after_help = SIZES_AND_EXIT_CODES)]
    Recover(Framed<recover::Flags>),
    /// End the holds of `serve --hold-deletes`, as before an uninstall
    HandBack(Framed<hand_back::Flags>),
    /// List Kubernetes' RBD volumes by their claims
    #[command(after_help = SIZES_AND_EXIT_CODES)]
    Volumes(Framed<volumes::Flags>),
    /// Enlarge a claim, or the claims and the template of a StatefulSet
    #[command(after_help = SIZES_AND_EXIT_CODES)]
    Grow(Framed<grow::Flags>),
    /// Bring deleted claims back, with their data
    #[command(after_help = SIZES_AND_EXIT_CODES)]
    Undelete(Framed<undelete::Flags>),
    /// Check Kubernetes' RBD volumes against Ceph; changes nothing
    #[command(after_help = SIZES_AND_EXIT_CODES)]
    Audit(Framed<audit::Flags>),
    /// Move in-tree RBD volumes to ceph-csi; without --apply, print the plan
    #[command(after_help = SIZES_AND_EXIT_CODES)]
    Migrate(Framed<migrate::Flags>),
    /// List a pool's images, or its trash
    List(Framed<image::list::Flags>),
    /// Describe an image, or a claim's
    Info(Framed<image::info::Flags>),
    /// Show how much space an image, a claim or a pool takes
    Usage(Framed<image::usage::Flags>),
    /// Create an image; repeating the same command succeeds
    #[command(after_help = SIZES_AND_EXIT_CODES)]
    Create(Framed<image::create::Flags>),
    /// Grow an image
    #[command(after_help = SIZES_AND_EXIT_CODES)]
    Resize(Framed<image::resize::Flags>),
    /// Remove an image, or move it to the trash
    Delete(Framed<image::delete::Flags>),
    /// Take, list, delete or go back to the snapshots of an image, a claim or a StatefulSet
    #[command(subcommand)]
    Snapshot(SnapshotAction),
    /// Make a new image or a new claim from a snapshot
    Clone(Framed<image::clone::Flags>),
    /// Bring an image back from the trash
    Restore(Framed<image::restore::Flags>),
    /// Remove expired entries, or one entry, from the trash for good
    Purge(Framed<image::purge::Flags>),
    /// Serve the gRPC API and, if asked, grow and provision Kubernetes volumes
    Serve(Box<ServeFlags>),
    /// Print the values with which the Helm chart serves this cluster
    ChartValues(Framed<chart_values::Flags>),
    /// Print the script that completes these commands in a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Subcommand)]
pub enum SnapshotAction {
    /// Take a crash-consistent snapshot, also of an image in use
    Create(Framed<snapshot::create::Flags>),
    /// List an image's snapshots
    List(Framed<snapshot::list::Flags>),
    /// Delete a snapshot for good
    Delete(Framed<snapshot::delete::Flags>),
    /// Put a snapshot's data back, after taking a snapshot of what that overwrites
    Rollback(Framed<snapshot::rollback::Flags>),
    /// Keep an image as an unfinished rollback has left it, and call it whole again
    AbandonRollback(Framed<snapshot::abandon_rollback::Flags>),
}

/// clap itself has only one heading for all commands.
pub fn command_line() -> clap::Command {
    let command = Arguments::command();
    let heading = command.get_styles().get_header();
    let literal = command.get_styles().get_literal();
    let mut template = "{about}\n\n{usage-heading} {usage}\n".to_owned();
    for (group, names) in GROUPS {
        let _ = writeln!(template, "\n{heading}{group}:{heading:#}");
        for name in names {
            let about = command.find_subcommand(name).and_then(clap::Command::get_about);
            let about = about.map_or("Print this, or the help of a command".into(), ToString::to_string);
            let _ = writeln!(template, "  {literal}{name:12}{literal:#}  {about}");
        }
    }
    let _ = write!(template, "\n{heading}Options:{heading:#}\n{{options}}{{after-help}}");
    command.help_template(template)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_is_in_one_group() {
        let mut command = command_line();
        command.build();
        let mut all = Vec::from_iter(command.get_subcommands().map(clap::Command::get_name));
        let mut grouped = GROUPS.map(|(_, names)| names).concat();
        all.sort_unstable();
        grouped.sort_unstable();
        assert_eq!(grouped, all);
    }
}
