//! What the annotations ask of `--autogrow`, for the controller and for the audit. No I/O.

use internment::ArcIntern;

use super::api::NamespacedName;
use super::objects::{Claim, Preferences, Store, switch};
use crate::model::size::{GIB, parse_typed};

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct AutogrowSettings {
    pub limit: u64,
    pub at_percent: u8,
    pub step: GrowthStep,
    /// Whether the claims of one template grow to one size.
    pub is_together: bool,
    pub allows_unchecked_pool: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum GrowthStep {
    Bytes(u64),
    Percent(u16),
}

impl GrowthStep {
    pub fn bytes(self, size: u64) -> u64 {
        match self {
            Self::Bytes(bytes) => bytes,
            Self::Percent(percent) => (size / 100).saturating_mul(percent.into()).max(GIB),
        }
    }
}

/// The values of one object. A limit of zero switches growth off.
#[derive(Debug, Default, PartialEq)]
pub struct AutogrowValues {
    limit: Option<u64>,
    at: Option<u8>,
    by: Option<GrowthStep>,
    together: Option<bool>,
    unchecked_pool: Option<bool>,
}

impl AutogrowValues {
    /// The error names the annotation.
    pub fn read(typed: &Preferences) -> Result<Self, String> {
        fn value<T>(
            name: &str,
            text: Option<&str>,
            read: fn(&str) -> Result<T, String>,
        ) -> Result<Option<T>, String> {
            let read = |text: &str| {
                read(text.trim()).map_err(|why| format!("rbd-sidecar/autogrow-{name} is {text:?}: {why}"))
            };
            text.map(read).transpose()
        }
        let yes_or_no = |text: &str| switch(text).ok_or_else(|| "write true or false".into());
        Ok(Self {
            limit: value("limit", typed.autogrow_limit.as_deref(), limit)?,
            at: value("at", typed.autogrow_at.as_deref(), threshold)?,
            by: value("by", typed.autogrow_by.as_deref(), step)?,
            together: value("together", typed.autogrow_together.as_deref(), yes_or_no)?,
            unchecked_pool: value("unchecked-pool", typed.autogrow_unchecked_pool.as_deref(), yes_or_no)?,
        })
    }
}

fn limit(text: &str) -> Result<u64, String> {
    if text == "0" || switch(text) == Some(false) {
        Ok(0)
    } else {
        parse_typed(text).map_err(|error| error.message)
    }
}

fn threshold(text: &str) -> Result<u8, String> {
    let percent =
        text.trim_end_matches('%').trim_end().parse().ok().filter(|percent| (1..100).contains(percent));
    percent.ok_or_else(|| "write how full it may get in whole percent, from 1% to 99%".into())
}

fn step(text: &str) -> Result<GrowthStep, String> {
    let text = text.trim_start_matches('+').trim_start();
    let step = match text.strip_suffix('%') {
        Some(share) => GrowthStep::Percent(
            share.trim_end().parse().map_err(|_| "write a share in whole percent, like 20%")?,
        ),
        None if text.parse::<u64>().is_ok() => {
            return Err(format!("that is ambiguous; write {text}% or {text}Gi"));
        }
        None => GrowthStep::Bytes(parse_typed(text).map_err(|error| error.message)?),
    };
    Some(step)
        .filter(|step| !matches!(step, GrowthStep::Bytes(0) | GrowthStep::Percent(0)))
        .ok_or_else(|| "it must be above zero".into())
}

/// The preferences that hold for a claim, from the nearest: its own, its StatefulSet's, its namespace's and its class's.
pub struct Levels([Option<ArcIntern<Preferences>>; 4]);

impl Levels {
    pub fn of(store: &Store, claim: &Claim) -> Self {
        let NamespacedName(key) = &claim.name;
        let (namespace, name) = key.split_once('/').unwrap_or_default();
        let set = store.sets.indexed(namespace).into_iter().find(|set| set.has_claim(name));
        Self([
            claim.preferences.clone(),
            set.map(|set| set.preferences.clone()),
            store.namespaces.get(namespace).map(|found| found.0.clone()),
            store.classes.get(&claim.class).and_then(|class| class.preferences.clone()),
        ])
    }

    /// `None` if the claim is not to grow by itself.
    pub fn settings(&self) -> Result<Option<AutogrowSettings>, String> {
        if self.0.iter().flatten().all(|typed| typed.autogrow_limit.is_none()) {
            return Ok(None);
        }
        let mut levels = Vec::new();
        for (typed, owner) in
            self.0.iter().zip(["the claim", "its StatefulSet", "its namespace", "its class"])
        {
            let read = typed.as_deref().map_or(Ok(AutogrowValues::default()), AutogrowValues::read);
            levels.push(read.map_err(|why| format!("on {owner}, {why}"))?);
        }
        // Only an administrator can annotate a class.
        let class = &levels[3];
        let limit =
            levels.iter().find_map(|level| level.limit).unwrap_or(0).min(class.limit.unwrap_or(u64::MAX));
        Ok((limit > 0).then(|| AutogrowSettings {
            limit,
            at_percent: levels.iter().find_map(|level| level.at).unwrap_or(80),
            step: levels.iter().find_map(|level| level.by).unwrap_or(GrowthStep::Percent(20)),
            is_together: levels.iter().find_map(|level| level.together).unwrap_or(false),
            allows_unchecked_pool: class.unchecked_pool.unwrap_or(false),
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_read_as_people_type_them() {
        for text in ["500Gi", "500GiB", "500 gib", "500.0Gi"] {
            assert_eq!(limit(text), Ok(500 * GIB), "{text}");
        }
        assert_eq!([limit("0"), limit("Off")], [Ok(0), Ok(0)]);
        assert!(
            limit("500").unwrap_err().contains("no unit") && limit("").is_err() && limit("-5Gi").is_err()
        );
        assert_eq!(
            ["80%", "80", "80 %", "0.8", "100%", "0", "5Gi"].map(|text| threshold(text).ok()),
            [Some(80), Some(80), Some(80), None, None, None, None]
        );
        assert_eq!(["20%", "+20 %"].map(step), [Ok(GrowthStep::Percent(20)), Ok(GrowthStep::Percent(20))]);
        assert_eq!(step("+5Gi"), Ok(GrowthStep::Bytes(5 * GIB)));
        assert!(
            step("20").unwrap_err().contains("20% or 20Gi") && step("0%").is_err() && step("-1Gi").is_err()
        );
    }

    #[test]
    fn the_nearest_value_wins_but_a_class_has_the_last_word_on_the_limit() {
        let settings = |limits: [&str; 4]| {
            let typed = |text: &str| {
                let all = Preferences {
                    autogrow_limit: Some(text.into()),
                    autogrow_unchecked_pool: Some("true".into()),
                    ..Preferences::default()
                };
                (!text.is_empty()).then(|| ArcIntern::new(all))
            };
            Levels(limits.map(typed))
                .settings()
                .map(|found| found.map(|it| (it.limit / GIB, it.allows_unchecked_pool)))
        };
        assert_eq!(settings(["", "", "", ""]), Ok(None));
        assert_eq!(settings(["9Gi", "5Gi", "7Gi", ""]), Ok(Some((9, false))));
        assert_eq!(settings(["", "", "7Gi", "8Gi"]), Ok(Some((7, true))));
        assert_eq!(settings(["9Gi", "", "", "8Gi"]), Ok(Some((8, true))));
        assert_eq!([settings(["off", "", "7Gi", ""]), settings(["9Gi", "", "", "0"])], [Ok(None), Ok(None)]);
        assert!(
            settings(["9Gi", "", "", "lots"])
                .unwrap_err()
                .starts_with("on its class, rbd-sidecar/autogrow-limit is \"lots\"")
        );
    }
}
