//! What a ceph.conf means to one client: which section wins, what `$name` stands for, and where the
//! monitors are.

use std::collections::BTreeSet;

use super::ini::{self, BadLine, Entry};
use super::{Error, Monitors, Result, User};

/// The client that reads a configuration. It chooses the sections, and gives the variables their values.
#[derive(Debug, Clone)]
pub struct Identity {
    /// The cluster's name, which is `ceph` nearly everywhere.
    pub cluster: String,
    pub user: User,
    pub home: String,
}

impl Identity {
    /// Replaces `$cluster`, `${name}` and their like.
    pub fn expand(&self, text: &str) -> Result<String> {
        let mut parts = text.split('$');
        let mut expanded = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let braced = part.strip_prefix('{').and_then(|rest| rest.split_once('}'));
            let name_ends = part.find(|c: char| !c.is_ascii_lowercase() && c != '_').unwrap_or(part.len());
            let (name, rest) = braced.unwrap_or(part.split_at(name_ends));
            expanded += &self.variable(name)?;
            expanded += rest;
        }
        Ok(expanded)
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
            _ => Err(Error::invalid(
                "only $cluster, $type, $id, $name and $home are known here; write the value out",
            )),
        }
    }
}

/// A parsed ceph.conf. It has no `Debug`, since it may hold a key.
pub struct CephConf {
    file: String,
    entries: Vec<Entry>,
    pub identity: Identity,
}

impl CephConf {
    /// What a client has when there is no file.
    pub fn empty(identity: Identity) -> Self {
        Self { file: String::new(), entries: Vec::new(), identity }
    }

    /// `file` is only for messages.
    pub fn parse(file: &str, contents: &[u8], identity: Identity) -> Result<Self> {
        let entries = ini::entries(&String::from_utf8_lossy(contents)).into_iter().collect::<Result<_, _>>();
        let entries =
            entries.map_err(|BadLine { line, problem }| Error::invalid(problem).about(place(file, line)))?;
        Ok(Self { file: file.into(), entries, identity })
    }

    /// The client's value of an option, passed through `parse`. An empty value is none.
    pub fn get<T>(&self, option: &str, parse: impl FnOnce(&str) -> Result<T>) -> Result<Option<T>> {
        self.get_from([&self.identity.user.to_string(), "client", "global"], option, parse)
    }

    /// The monitors that Ceph would contact, when its command line has `given`.
    pub fn monitors(&self, given: Option<Monitors>) -> Result<Option<Monitors>> {
        // These two outrank even the command line.
        if let Some(monitors) = self.get("mon_host_override", str::parse)? {
            return Ok(Some(monitors));
        }
        self.get("monmap", |_| Err::<(), _>(Error::invalid("a monitor map cannot be read; use mon_host")))?;
        if given.is_some() {
            return Ok(given);
        }
        match self.get("mon_host", str::parse)? {
            Some(monitors) => Ok(Some(monitors)),
            None => self.monitors_in_sections(),
        }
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
            if let Some(addresses) =
                self.get_from([section, "mon", "global"], "mon_addr", str::parse::<Monitors>)?
            {
                found.extend(addresses.iter().cloned());
            }
        }
        if found.is_empty() {
            return Ok(None);
        }
        Monitors::new(found).map(Some).map_err(|error| error.about(&self.file))
    }

    /// The first of the sections that has the option wins, and within it the last line.
    fn get_from<T>(
        &self,
        sections: [&str; 3],
        option: &str,
        parse: impl FnOnce(&str) -> Result<T>,
    ) -> Result<Option<T>> {
        let last_in =
            |section| self.entries.iter().rfind(|entry| entry.section == section && entry.name == option);
        let Some(entry) = sections.into_iter().find_map(last_in).filter(|entry| !entry.value.is_empty())
        else {
            return Ok(None);
        };
        let value = self.identity.expand(&entry.value).and_then(|value| parse(&value));
        value.map(Some).map_err(|error| error.about(option).about(place(&self.file, entry.line)))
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
        let identity = Identity { cluster: "backup".into(), user: "kube".parse()?, home: "/home/me".into() };
        CephConf::parse("my.conf", text.as_bytes(), identity)
    }

    #[test]
    fn the_narrowest_section_and_its_last_line_win() {
        for (text, expected) in [
            ("[client.kube]\na = 1\n[client]\na = 2\n[global]\na = 3", Some("1")),
            ("[client]\na = 1\n[global]\na = 2\n[client]\na = 3\n[client.admin]\na = 4", Some("3")),
            ("[global]\na = 1\n[client]\na =", None),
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
            ("mon host = $host".into(), "write the value out"),
            ("monmap = /etc/ceph/monmap".into(), "use mon_host"),
        ] {
            let error = parse(&format!("# ours\n[global]\n{line}\n")).and_then(|conf| conf.monitors(None));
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
