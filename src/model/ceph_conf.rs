//! What a ceph.conf means to one client: which section wins, what `$name` stands for, and where the
//! monitors are.

use std::collections::{BTreeMap, BTreeSet};

use super::ini::{self, BadLine, Entry};
use super::{Error, Monitors, Result, User};

/// The client that reads a configuration. It chooses the sections, and gives the variables their values.
#[derive(Debug, Clone)]
pub struct ConfReader {
    /// The cluster's name, which is `ceph` nearly everywhere.
    pub cluster: String,
    pub user: User,
    pub home: String,
    /// The machine's name, up to its first dot.
    pub host: String,
}

impl ConfReader {
    /// Replaces `$cluster`, `${name}` and their like.
    pub fn expand(&self, text: &str) -> Result<String> {
        expand(text, |name| self.variable(name))
    }

    /// Ceph also has a variable for each of its options. Leaving one as it stands would be a guess.
    fn variable(&self, name: &str) -> Result<String> {
        match name {
            "" => Ok("$".into()),
            "cluster" => Ok(self.cluster.clone()),
            "type" => Ok("client".into()),
            "id" | "num" => Ok(self.user.as_str().into()),
            "name" => Ok(self.user.to_string()),
            "home" => Ok(self.home.clone()),
            "host" => Ok(self.host.clone()),
            "run_dir" => Ok("/var/run/ceph".into()),
            _ => Err(Error::invalid("a variable in it is not known here; write the value out")),
        }
    }
}

fn expand(text: &str, variable: impl Fn(&str) -> Result<String>) -> Result<String> {
    let mut parts = text.split('$');
    let mut expanded = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let braced = part.strip_prefix('{').and_then(|rest| rest.split_once('}'));
        let name_ends = part.find(|c: char| !c.is_ascii_lowercase() && c != '_').unwrap_or(part.len());
        let (name, rest) = braced.unwrap_or(part.split_at(name_ends));
        expanded += &variable(name)?;
        expanded += rest;
    }
    Ok(expanded)
}

/// A parsed ceph.conf. It has no `Debug`, since it may hold a key.
pub struct CephConf {
    file: String,
    entries: Vec<Entry>,
    pub identity: ConfReader,
}

impl CephConf {
    /// What a client has when there is no file.
    pub fn empty(identity: ConfReader) -> Self {
        Self { file: String::new(), entries: Vec::new(), identity }
    }

    /// `file` is only for messages.
    pub fn parse(file: &str, contents: &[u8], identity: ConfReader) -> Result<Self> {
        let entries = ini::entries(&ini::text_of(contents)).into_iter().collect::<Result<_, _>>();
        let entries =
            entries.map_err(|BadLine { line, problem }| Error::invalid(problem).about(place(file, line)))?;
        Ok(Self { file: file.into(), entries, identity })
    }

    /// As `ConfReader::expand`, and with the options that installers use as variables in paths.
    pub fn expand(&self, text: &str) -> Result<String> {
        expand(text, |name| match self.entry(name).filter(|entry| !entry.value.is_empty()) {
            Some(entry) if ["fsid", "host", "run_dir"].contains(&name) => self.identity.expand(&entry.value),
            _ => self.identity.variable(name),
        })
    }

    /// The client's value of an option, passed through `parse`. An empty value is none.
    pub fn get<T>(&self, option: &str, parse: impl FnOnce(&str) -> Result<T>) -> Result<Option<T>> {
        self.value(self.entry(option).filter(|entry| !entry.value.is_empty()), parse)
    }

    pub fn get_even_if_empty<T>(
        &self,
        option: &str,
        parse: impl FnOnce(&str) -> Result<T>,
    ) -> Result<Option<T>> {
        self.value(self.entry(option), parse)
    }

    /// Every option that applies to the client, with its value as it is written.
    pub fn options(&self) -> Vec<(String, String)> {
        let mut options = BTreeMap::new();
        for section in self.sections().iter().rev() {
            let entries = self.entries.iter().filter(|entry| entry.section == *section);
            options.extend(entries.map(|entry| (entry.name.clone(), entry.value.clone())));
        }
        options.into_iter().collect()
    }

    /// The monitors that Ceph would contact, when its command line has `given`.
    pub fn monitors(&self, given: Option<Monitors>) -> Result<Option<Monitors>> {
        // This outranks even the command line.
        if let Some(monitors) = self.get("mon_host_override", str::parse)?.or(given) {
            return Ok(Some(monitors));
        }
        match self.get("mon_host", str::parse)? {
            Some(monitors) => Ok(Some(monitors)),
            None => self.monitors_in_sections(),
        }
    }

    /// Only librados reads a monitor map, which outranks all but `mon_host_override`.
    pub fn refuse_monitor_map(&self) -> Result<()> {
        if self.get("mon_host_override", |_| Ok(()))?.is_none() {
            self.get("monmap", |_| {
                Err::<(), _>(Error::invalid("a monitor map cannot be read; use mon_host"))
            })?;
        }
        Ok(())
    }

    /// The place of the first setting that may be about a cluster. Only librbd's options surely are not.
    pub fn first_cluster_setting(&self) -> Option<String> {
        let entry = self.entries.iter().find(|entry| !entry.name.starts_with("rbd_"))?;
        Some(place(&self.file, entry.line))
    }

    /// Before `mon_host`, each monitor had a section `[mon.NAME]`.
    fn monitors_in_sections(&self) -> Result<Option<Monitors>> {
        let sections = self.entries.iter().map(|entry| entry.section.as_str());
        let mut found = Vec::new();
        for section in sections.filter(|section| section.starts_with("mon.")).collect::<BTreeSet<_>>() {
            let entry = self.entry_in([section, "mon", "global"], "mon_addr");
            if let Some(addresses) =
                self.value(entry.filter(|entry| !entry.value.is_empty()), str::parse::<Monitors>)?
            {
                found.extend(addresses.iter().cloned());
            }
        }
        if found.is_empty() {
            return Ok(None);
        }
        Monitors::new(found).map(Some).map_err(|error| error.about(&self.file))
    }

    /// From the narrowest to the widest.
    fn sections(&self) -> [String; 3] {
        [self.identity.user.to_string(), "client".into(), "global".into()]
    }

    fn entry(&self, option: &str) -> Option<&Entry> {
        self.entry_in(self.sections().each_ref().map(String::as_str), option)
    }

    /// The first of the sections that has the option wins, and within it the last line.
    fn entry_in(&self, sections: [&str; 3], option: &str) -> Option<&Entry> {
        let last_in =
            |section| self.entries.iter().rfind(|entry| entry.section == section && entry.name == option);
        sections.into_iter().find_map(last_in)
    }

    fn value<T>(&self, entry: Option<&Entry>, parse: impl FnOnce(&str) -> Result<T>) -> Result<Option<T>> {
        let Some(entry) = entry else { return Ok(None) };
        let value = self.expand(&entry.value).and_then(|value| parse(&value));
        value.map(Some).map_err(|error| error.about(&entry.name).about(place(&self.file, entry.line)))
    }
}

fn place(file: &str, line: usize) -> String {
    format!("{file}, line {line}")
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: &str = "AQAAAAAAAAAAABAAAQIDBAUGBwgJCgsMDQ4PEA==";

    fn parse(text: &str) -> Result<CephConf> {
        let identity = ConfReader {
            cluster: "backup".into(),
            user: "kube".parse()?,
            home: "/home/me".into(),
            host: "n1".into(),
        };
        CephConf::parse("my.conf", text.as_bytes(), identity)
    }

    #[test]
    fn the_narrowest_section_and_its_last_line_win() {
        for (text, expected) in [
            ("[client.kube]\na = 1\n[client]\na = 2\n[global]\na = 3", Some("1")),
            ("[client]\na = 1\n[global]\na = 2\n[client]\na = 3\n[client.admin]\na = 4", Some("3")),
            ("[global]\na = 1\n[client]\na =", None),
            ("a = $run_dir/$fsid/$host\nfsid = f-$id", Some("/var/run/ceph/f-kube/n1")),
            ("[mon]\na = 1\n[ global ]\na = 2\n[Global]\na = 3", None),
            (
                "a = $home/$cluster.$type.${id}x.$name-$id2$",
                Some("/home/me/backup.client.kubex.client.kube-kube2$"),
            ),
        ] {
            let value = parse(text).unwrap().get("a", |value| Ok(value.to_owned())).unwrap();
            assert_eq!(value.as_deref(), expected, "{text}");
        }
    }

    #[test]
    fn monitors_are_found_in_the_order_in_which_ceph_looks() {
        let sections =
            "[mon.a]\nmon addr = s1:1\n[mon.b]\nmon addr = s2\n[mon.c]\nhost = c\n[monitor]\nmon addr = x";
        for (global, given, expected) in [
            ("mon host = h\nmon host override = o\nmonmap = /m", Some("g"), "o"),
            ("mon host = h", Some("g"), "g"),
            ("mon host = h", None, "h"),
            ("mon host =\nmon-host = x", None, "s1:1,s2"),
        ] {
            let conf = parse(&format!("[global]\n{global}\n{sections}")).unwrap();
            let monitors = conf.monitors(given.map(|list| list.parse().unwrap())).unwrap();
            assert_eq!(monitors.unwrap().to_string(), expected, "{global}");
        }
        assert_eq!(parse("[mon.a]\nhost = a").unwrap().monitors(None), Ok(None));
    }

    #[test]
    fn an_error_names_the_file_and_the_line_but_never_a_key() {
        for (line, part) in [
            (format!("key = \"{KEY}"), "a quote is not closed"),
            (format!("[{KEY}"), "a section must begin"),
            (KEY.replace('=', ""), "neither"),
            (format!("mon host = 10.0.0.1:{KEY}"), "mon_host: "),
            ("mon host = $pid".into(), "write the value out"),
            ("monmap = /etc/ceph/monmap".into(), "use mon_host"),
        ] {
            let error = parse(&format!("# ours\n[global]\n{line}\n"))
                .and_then(|conf| conf.refuse_monitor_map().and(conf.monitors(None)));
            let message = error.unwrap_err().message;
            assert!(message.starts_with("my.conf, line 3: ") && message.contains(part), "{message}");
            assert!(!message.contains(&KEY[20..36]), "{message}");
        }
    }

    #[test]
    fn any_setting_but_those_of_librbd_may_name_a_cluster() {
        for (text, expected) in [
            ("# nothing\n[global]\n", None),
            ("[client]\nrbd default pool = kube", None),
            ("[client]\nrbd cache = false\nmon dns srv name = other", Some("my.conf, line 3")),
            ("[mon.a]\nhost = a", Some("my.conf, line 2")),
        ] {
            assert_eq!(parse(text).unwrap().first_cluster_setting().as_deref(), expected, "{text}");
        }
    }
}
