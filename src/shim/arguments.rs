//! `rbd`'s command line. Sizes and defaults mean what they mean to `rbd`.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::builder::NonEmptyStringValueParser;
use clap::error::{ContextKind, ErrorKind};
use clap::{Args, Parser, Subcommand, ValueEnum};

use super::error::{EINVAL, ShimError, USAGE};
use crate::model::{Features, size};

pub const SCOPE: &str =
    "this is rbd-shim, which does only create, info, resize, rm, status and ls (see --help)";

#[derive(Parser)]
#[command(name = "rbd-shim", version, args_override_self = true)]
#[command(about = "A stand-in for rbd that forwards to the rbd-sidecar at $RBD_SIDECAR_ENDPOINT")]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub cluster: ClusterOptions,
    #[command(flatten)]
    pub pool: PoolOptions,
    #[command(flatten)]
    pub defaults: DefaultOptions,
}

/// Ceph takes any of its options on the command line, where it outranks ceph.conf.
#[derive(Args)]
pub struct DefaultOptions {
    #[arg(long, alias = "rbd_default_features", global = true, value_name = "FEATURES")]
    pub rbd_default_features: Option<String>,
    #[arg(long, alias = "rbd_default_order", global = true, value_name = "ORDER")]
    pub rbd_default_order: Option<String>,
    #[arg(long, alias = "rbd_default_data_pool", global = true, value_name = "POOL")]
    pub rbd_default_data_pool: Option<String>,
}

#[derive(Args)]
pub struct PoolOptions {
    /// [default: rbd_default_pool, else rbd]
    #[arg(short, long, global = true)]
    pub pool: Option<String>,
    #[arg(long, global = true)]
    pub namespace: Option<String>,
}

#[derive(Args)]
pub struct ClusterOptions {
    /// Monitors [default: those in ceph.conf, else the sidecar's own cluster]
    #[arg(short = 'm', long = "mon_host", alias = "mon-host", global = true)]
    pub monitors: Option<String>,
    /// The cephx user [default: admin]
    #[arg(long, visible_aliases = ["user", "name"], short = 'n', global = true)]
    pub id: Option<String>,
    #[arg(long, global = true)]
    pub key: Option<String>,
    #[arg(short = 'K', long, global = true)]
    pub keyfile: Option<PathBuf>,
    #[arg(short, long, global = true)]
    pub keyring: Option<String>,
    /// The ceph.conf, or a list of which the first that exists is read [default: as for rbd]
    #[arg(short, long, global = true, value_parser = NonEmptyStringValueParser::new())]
    pub conf: Option<String>,
    /// The cluster's name, as in /etc/ceph/NAME.conf [default: ceph]
    #[arg(long = "cluster", value_name = "NAME", global = true, value_parser = NonEmptyStringValueParser::new())]
    pub cluster_name: Option<String>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Create an image
    Create {
        #[command(flatten)]
        image: ImageSpec,
        #[command(flatten)]
        size: SizeOption,
        #[command(flatten)]
        layout: LayoutOptions,
    },
    /// Describe an image
    Info {
        #[command(flatten)]
        image: ImageSpec,
        #[command(flatten)]
        format: FormatOptions,
    },
    /// Resize an image
    Resize {
        #[command(flatten)]
        image: ImageSpec,
        #[command(flatten)]
        size: SizeOption,
        #[arg(long)]
        allow_shrink: bool,
    },
    /// Delete an image, by way of the trash if the sidecar has a trash period
    #[command(visible_alias = "remove")]
    Rm {
        #[command(flatten)]
        image: ImageSpec,
        #[arg(long)]
        no_progress: bool,
    },
    /// List an image's watchers
    Status {
        #[command(flatten)]
        image: ImageSpec,
        #[command(flatten)]
        format: FormatOptions,
    },
    /// List a pool's images
    #[command(visible_alias = "list")]
    Ls {
        #[arg(value_name = "POOL[/NAMESPACE]")]
        spec: Option<String>,
        #[command(flatten)]
        format: FormatOptions,
    },
}

#[derive(Args)]
pub struct ImageSpec {
    #[arg(value_name = "[POOL/[NAMESPACE/]]IMAGE")]
    pub spec: Option<String>,
    #[arg(long)]
    pub image: Option<String>,
}

#[derive(Args)]
pub struct SizeOption {
    /// In MiB, or with a binary unit: 2G is 2 GiB
    #[arg(short, long, value_parser = |text: &str| parse_size(text, size::MIB))]
    size: Option<u64>,
    #[arg(long)]
    no_progress: bool,
}

#[derive(Args)]
pub struct LayoutOptions {
    /// Only 2
    #[arg(long)]
    pub image_format: Option<u8>,
    /// [default: rbd_default_features]
    #[arg(long, value_parser = known_features)]
    pub image_feature: Vec<String>,
    #[arg(long, value_parser = |text: &str| parse_size(text, 1))]
    pub object_size: Option<u64>,
    /// The object size as a power of two
    #[arg(long, conflicts_with = "object_size")]
    pub order: Option<u32>,
    #[arg(long)]
    pub data_pool: Option<String>,
}

#[derive(Args)]
pub struct FormatOptions {
    #[arg(long, default_value = "plain")]
    pub format: Format,
    #[arg(long)]
    pub pretty_format: bool,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    Plain,
    Json,
}

pub enum Parsed {
    Run(Box<Arguments>),
    Help(String),
}

pub fn parse(words: Vec<OsString>) -> Result<Parsed, ShimError> {
    check_place_options(&words)?;
    let error = match Arguments::try_parse_from(words) {
        Ok(arguments) => return Ok(Parsed::Run(Box::new(arguments))),
        Err(error) => error,
    };
    // Only a plain word is repeated: Kubernetes puts our output in events, and a stray argument may be a key.
    let word = |kind| {
        let word = error.get(kind).map(ToString::to_string).unwrap_or_default();
        let is_plain = word.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || "-_".contains(c));
        if is_plain { format!("'{word}'") } else { "given".into() }
    };
    let message = match error.kind() {
        ErrorKind::DisplayHelp | ErrorKind::DisplayVersion => return Ok(Parsed::Help(error.to_string())),
        ErrorKind::InvalidSubcommand => {
            format!("the command {} is not supported: {SCOPE}", word(ContextKind::InvalidSubcommand))
        }
        ErrorKind::UnknownArgument => {
            format!("the argument {} is not supported: {SCOPE}", word(ContextKind::InvalidArg))
        }
        _ => error.to_string().trim_start_matches("error: ").trim_end().to_owned(),
    };
    Err(ShimError::new(USAGE, message))
}

/// Refuses two spellings in which clap would find a pool or an image, and `rbd` would not.
fn check_place_options(words: &[OsString]) -> Result<(), ShimError> {
    let words: Vec<_> = words.iter().map(|word| word.to_string_lossy()).collect();
    if words.iter().any(|word| word.starts_with("-p=")) {
        return Err(ShimError::new(
            USAGE,
            "write -p POOL or --pool=POOL; to rbd, the = of -p= is part of the name",
        ));
    }
    let names = words
        .iter()
        .filter_map(|word| if word.starts_with("-p") { Some("--pool") } else { word.split('=').next() });
    for option in ["--pool", "--namespace", "--image"] {
        if names.clone().filter(|&name| name == option).count() > 1 {
            return Err(ShimError::new(
                USAGE,
                format!("{option} is given more than once, counting CEPH_ARGS"),
            ));
        }
    }
    Ok(())
}

impl SizeOption {
    pub fn bytes(&self) -> Result<i64, ShimError> {
        let bytes = self.size.ok_or_else(|| ShimError::new(EINVAL, "must specify --size <M/G/T>"))?;
        Ok(bytes.try_into().unwrap_or(i64::MAX))
    }
}

/// A whole number, and a unit that is binary however it is spelled.
fn parse_size(text: &str, default_unit: u64) -> Result<u64, &'static str> {
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let unit = match unit {
        "" => Some(default_unit),
        "B" => Some(1),
        _ => size::rank(unit.trim_end_matches('B').trim_end_matches('i')).map(|rank| 1 << (10 * rank)),
    };
    let bytes = number.parse::<u64>().ok().zip(unit).and_then(|(number, unit)| number.checked_mul(unit));
    bytes.ok_or("a size is a whole number, perhaps followed by B, K, M, G, T or P")
}

/// Only the names: whether they fit together depends on the other --image-feature options.
fn known_features(list: &str) -> Result<String, crate::model::Error> {
    Features::from_names([list, "exclusive-lock,object-map"]).map(|_| list.to_owned())
}
