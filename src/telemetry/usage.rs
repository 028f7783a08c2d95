//! The series of `--claim-metrics`. With 50,000 claims they are tens of MiB as text, and several times that in a
//! registry. So they are kept as plain rows, and written a piece at a time while a scrape reads them.

use std::fmt::Write;
use std::sync::Arc;
use std::time::Instant;

use crate::model::Pool;

const ROWS_PER_PIECE: usize = 256;

#[derive(Default)]
pub struct UsageFigures {
    pub claims: Vec<ClaimFigures>,
    pub pools: Vec<PoolFigures>,
    /// When the image was measured whose figure is the oldest.
    pub oldest: Option<Instant>,
}

pub struct ClaimFigures {
    /// `NAMESPACE/NAME`.
    pub claim: Arc<str>,
    pub pool: Arc<Pool>,
    pub image: Box<str>,
    pub size: u64,
    pub allocated: Option<u64>,
}

pub struct PoolFigures {
    pub fsid: String,
    pub pool: String,
    pub provisioned: u64,
    pub available: Option<u64>,
    pub stored: Option<u64>,
}

/// The labels and the value of a row, if it has one in this family.
type Sample = fn(&UsageFigures, usize) -> Option<(String, u64)>;

const FAMILIES: [(&str, &str, Sample); 7] = [
    ("claim_size_bytes", "The capacity of a claim's volume.", |all, row| {
        all.claims.get(row).map(|it| (it.labels(), it.size))
    }),
    ("claim_allocated_bytes", "What its image and the snapshots of that take.", |all, row| {
        all.claims.get(row).and_then(|it| Some((it.labels(), it.allocated?)))
    }),
    ("claim_info", "Always 1; the labels join a claim to its image.", |all, row| {
        let it = all.claims.get(row)?;
        let place = [
            ("pool", it.pool.name.as_str()),
            ("rados_namespace", it.pool.namespace_str()),
            ("image", &it.image),
        ];
        Some((format!("{},{}", it.labels(), labels(&place)), 1))
    }),
    ("claim_figures_age_seconds", "The age of the oldest figure of allocated bytes.", |all, row| {
        all.oldest.filter(|_| row == 0).map(|time| (String::new(), time.elapsed().as_secs()))
    }),
    ("pool_available_bytes", "What can still be written to a pool.", |all, row| {
        all.pools.get(row).and_then(|it| Some((it.labels(), it.available?)))
    }),
    ("pool_stored_bytes", "What it holds.", |all, row| {
        all.pools.get(row).and_then(|it| Some((it.labels(), it.stored?)))
    }),
    ("pool_provisioned_bytes", "The sum of its volumes' capacities.", |all, row| {
        all.pools.get(row).map(|it| (it.labels(), it.provisioned))
    }),
];

impl ClaimFigures {
    /// Under the names that kubelet and kube-state-metrics use.
    fn labels(&self) -> String {
        let (namespace, name) = self.claim.split_once('/').unwrap_or_default();
        labels(&[("namespace", namespace), ("persistentvolumeclaim", name)])
    }
}

impl PoolFigures {
    fn labels(&self) -> String {
        labels(&[("fsid", &self.fsid), ("pool", &self.pool)])
    }
}

fn labels(pairs: &[(&str, &str)]) -> String {
    let escaped = |value: &str| value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    Vec::from_iter(pairs.iter().map(|(name, value)| format!("{name}=\"{}\"", escaped(value)))).join(",")
}

impl UsageFigures {
    pub(super) fn pieces(self: Arc<Self>) -> impl Iterator<Item = String> + Send {
        let rows = self.claims.len().max(self.pools.len());
        let pieces = FAMILIES
            .into_iter()
            .flat_map(move |family| (0..rows).step_by(ROWS_PER_PIECE).map(move |first| (family, first)));
        pieces.map(move |((name, help, sample), first)| {
            let mut text = String::new();
            if first == 0 {
                let _ = writeln!(text, "# HELP rbd_sidecar_{name} {help}\n# TYPE rbd_sidecar_{name} gauge");
            }
            for (labels, value) in (first..first + ROWS_PER_PIECE).filter_map(|row| sample(&self, row)) {
                let _ = writeln!(text, "rbd_sidecar_{name}{{{labels}}} {value}");
            }
            text
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_images_name_stays_a_label() {
        let pool = Arc::new("kube/a".parse().unwrap());
        let claim =
            ClaimFigures { claim: "n/c".into(), pool, image: "a\"} 1\n\\".into(), size: 2, allocated: None };
        let text = String::from_iter(
            Arc::new(UsageFigures { claims: vec![claim], ..UsageFigures::default() }).pieces(),
        );
        let series = Vec::from_iter(text.lines().filter(|line| !line.starts_with('#')));
        let info = r#"rbd_sidecar_claim_info{namespace="n",persistentvolumeclaim="c",pool="kube",rados_namespace="a",image="a\"} 1\n\\"} 1"#;
        assert_eq!(
            series,
            [r#"rbd_sidecar_claim_size_bytes{namespace="n",persistentvolumeclaim="c"} 2"#, info]
        );
    }
}
