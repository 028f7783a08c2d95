//! Joins the answers of Prometheus into figures for each claim. No I/O.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{ByClaim, Fullness};
use crate::kubernetes::api::NamespacedName;

/// A series that has not been scraped for so long has ended, though Prometheus shows it for five minutes.
const MAX_AGE_SECONDS: i64 = 180;
/// The names under which Thanos, Mimir and their like tell clusters apart.
const CLUSTER_LABELS: [&str; 5] =
    ["cluster", "cluster_id", "cluster_name", "k8s_cluster", "k8s_cluster_name"];

#[derive(Clone, Copy, PartialEq)]
pub enum Figure {
    Time,
    Capacity,
    Inodes,
    Used,
    Available,
    FreeInodes,
}

impl Figure {
    /// A scrape may land between two queries. In this order a volume that has just grown never looks fuller for it.
    pub const IN_ORDER: [Self; 6] =
        [Self::Time, Self::Capacity, Self::Inodes, Self::Used, Self::Available, Self::FreeInodes];

    pub fn query(self, matchers: &str) -> String {
        let metric = |name| format!("kubelet_volume_stats_{name}{matchers}");
        match self {
            Self::Time => format!("timestamp({})", metric("capacity_bytes")),
            Self::Capacity => metric("capacity_bytes"),
            Self::Inodes => metric("inodes"),
            Self::Used => metric("used_bytes"),
            Self::Available => metric("available_bytes"),
            Self::FreeInodes => metric("inodes_free"),
        }
    }
}

#[derive(Deserialize)]
struct Answer<'a> {
    #[serde(borrow)]
    data: Data<'a>,
}

#[derive(Deserialize)]
struct Data<'a> {
    /// Each is parsed on its own, so that the labels of all are never in memory together.
    #[serde(borrow)]
    result: Vec<&'a RawValue>,
}

#[derive(Deserialize)]
struct Sample<'a> {
    #[serde(borrow)]
    metric: BTreeMap<Label<'a>, Label<'a>>,
    value: (f64, &'a str),
}

#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Label<'a>(#[serde(borrow)] Cow<'a, str>);

impl Sample<'_> {
    fn label(&self, name: &'static str) -> Option<&str> {
        self.metric.get(&Label(name.into())).map(|value| &*value.0)
    }
}

/// What one kubelet says of one claim.
struct Series {
    claim: NamespacedName,
    node: Option<Arc<str>>,
    cluster: Option<Arc<str>>,
    figures: [Option<u64>; 6],
}

#[derive(Default)]
pub struct SeriesSet {
    /// By a hash of the labels.
    series: HashMap<u64, Series>,
    hasher: RandomState,
    time: Option<f64>,
}

impl SeriesSet {
    /// At which the first query was evaluated, and the others are to be.
    pub fn time(&self) -> Option<f64> {
        self.time
    }

    pub fn add(&mut self, figure: Figure, json: &[u8]) -> Result<(), String> {
        let malformed = |error| format!("its answer is not that of a query ({error})");
        for json in serde_json::from_slice::<Answer>(json).map_err(malformed)?.data.result {
            let mut sample: Sample = serde_json::from_str(json.get()).map_err(malformed)?;
            sample.metric.remove(&Label("__name__".into()));
            self.time.get_or_insert(sample.value.0);
            let key = self.hasher.hash_one(&sample.metric);
            // A scrape that sets a namespace of its own keeps kubelet's under the other name.
            let namespace = sample.label("exported_namespace").or(sample.label("namespace"));
            if let (Figure::Time, Some(namespace), Some(name)) =
                (figure, namespace, sample.label("persistentvolumeclaim"))
            {
                let cluster = CLUSTER_LABELS
                    .iter()
                    .find_map(|label| Some(format!("{label}={}", sample.label(label)?).into()));
                let node = sample.label("node").map(Into::into);
                self.series.insert(
                    key,
                    Series { claim: NamespacedName::new(namespace, name), node, cluster, figures: [None; 6] },
                );
            }
            if let Some(series) = self.series.get_mut(&key) {
                series.figures[figure as usize] = sample.value.1.parse().ok().and_then(whole);
            }
        }
        Ok(())
    }

    pub fn nodes(&self) -> impl Iterator<Item = &str> {
        self.series.values().filter_map(|series| series.node.as_deref())
    }

    pub fn keep_nodes(&mut self, is_ours: impl Fn(&str) -> bool) {
        self.series.retain(|_, series| series.node.as_deref().is_none_or(&is_ours));
    }

    /// Of several series for a claim, as after its pod has moved, the least full one counts.
    pub fn by_claim(self) -> Result<ByClaim, String> {
        let clusters = BTreeSet::from_iter(
            self.series.values().map(|series| series.cluster.as_deref().unwrap_or("one with no label")),
        );
        if clusters.len() > 1 {
            let names = Vec::from_iter(clusters.into_iter().take(5)).join(", ");
            return Err(format!(
                "Prometheus has the series of several clusters ({names}); name this one's label"
            ));
        }
        let now = self.time.and_then(whole).and_then(|time| i64::try_from(time).ok()).unwrap_or_default();
        let mut found = ByClaim::new();
        for series in self.series.into_values() {
            if let Some(fullness) =
                series.fullness().filter(|it| it.is_sound() && now - it.time <= MAX_AGE_SECONDS)
            {
                let kept = found.entry(series.claim).or_insert(fullness);
                *kept = std::cmp::max_by_key(*kept, fullness, |it| (it.capacity, it.available, it.time));
            }
        }
        Ok(found)
    }
}

impl Series {
    fn fullness(&self) -> Option<Fullness> {
        let [time, capacity, inodes, used, available, free_inodes] = self.figures;
        // btrfs has no count of inodes, and says zero.
        let inodes = inodes.zip(free_inodes).filter(|(all, free)| *all > 0 && free <= all);
        Some(Fullness {
            capacity: capacity?,
            used: used?,
            available: available?,
            inodes,
            time: time?.try_into().ok()?,
        })
    }
}

#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "the range is checked")]
fn whole(value: f64) -> Option<u64> {
    (0.0..9e18).contains(&value).then_some(value as u64)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// Each series has more labels, and its six figures. The time is 1000.
    fn join(series: &[(Value, [&str; 6])]) -> Result<Option<Fullness>, String> {
        let mut set = SeriesSet::default();
        for figure in Figure::IN_ORDER {
            let sample = |(labels, figures): &(Value, [&str; 6])| {
                let mut metric =
                    json!({"__name__": figure.query(""), "namespace": "n", "persistentvolumeclaim": "a"});
                metric.as_object_mut()?.extend(labels.as_object()?.clone());
                Some(figures[figure as usize])
                    .filter(|value| !value.is_empty())
                    .map(|value| json!({"metric": metric, "value": [1000.5, value]}))
            };
            set.add(
                figure,
                json!({"data": {"result": Vec::from_iter(series.iter().filter_map(sample))}})
                    .to_string()
                    .as_bytes(),
            )?;
        }
        set.keep_nodes(|node| node != "stranger");
        Ok(set.by_claim()?.remove(&NamespacedName::new("n", "a")))
    }

    const FULL: [&str; 6] = ["990.2", "100", "10", "90", "5", "4"];

    #[test]
    fn missing_old_or_contradictory_figures_are_left_out() {
        let full = Fullness { capacity: 100, used: 90, available: 5, inodes: Some((10, 4)), time: 990 };
        assert_eq!(join(&[(json!({}), FULL)]), Ok(Some(full)));
        assert_eq!(
            join(&[(json!({"namespace": "monitoring", "exported_namespace": "n"}), FULL)]),
            Ok(Some(full))
        );
        for (figure, value, expected) in [
            (Figure::FreeInodes, "", Some(Fullness { inodes: None, ..full })),
            (Figure::Inodes, "0", Some(Fullness { inodes: None, ..full })),
            (Figure::Available, "", None),
            (Figure::Available, "NaN", None),
            (Figure::Available, "-1", None),
            (Figure::Available, "50", None),
            (Figure::Capacity, "0", None),
            (Figure::Time, "800", None),
        ] {
            let mut figures = FULL;
            figures[figure as usize] = value;
            assert_eq!(join(&[(json!({}), figures)]), Ok(expected), "{value}");
        }
    }

    #[test]
    fn neither_an_old_node_nor_another_cluster_makes_a_claim_look_full() {
        let roomy = ["995", "100", "10", "20", "75", "9"];
        let found = join(&[(json!({"node": "old"}), FULL), (json!({"node": "new"}), roomy)]);
        assert_eq!(found.unwrap().unwrap().available, 75);
        assert_eq!(join(&[(json!({"node": "stranger"}), FULL)]), Ok(None));
        let mixed =
            join(&[(json!({"cluster": "a"}), FULL), (json!({"cluster": "b", "namespace": "m"}), roomy)]);
        assert!(mixed.unwrap_err().contains("cluster=a, cluster=b"));
    }
}
