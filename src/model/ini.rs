//! The few values that we read from keyrings and ceph.conf ourselves. Ceph's parser is not used for
//! keyrings because it logs the key of a line that it cannot parse.

#[derive(PartialEq, Eq)]
pub struct Entry<'a> {
    pub section: &'a str,
    /// With underscores: Ceph takes `mon host`, `mon-host` and `mon_host` alike.
    pub name: String,
    pub value: &'a str,
}

pub fn entries(text: &str) -> impl Iterator<Item = Entry<'_>> {
    let mut section = "";
    text.trim_start_matches('\u{feff}').lines().filter_map(move |line| {
        let line = line.split(['#', ';']).next()?.trim();
        if let Some(header) = line.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            section = header.trim();
            return None;
        }
        let (name, value) = line.split_once('=')?;
        let name = name.split_whitespace().collect::<Vec<_>>().join("_").replace('-', "_");
        Some(Entry { section, name, value: value.trim().trim_matches(['"', '\'']) })
    })
}

/// The value of `name` in the first of `sections` that has one.
pub fn lookup<'a>(text: &'a str, sections: &[&str], name: &str) -> Option<&'a str> {
    let in_section =
        |section: &&str| entries(text).filter(|e| e.section == *section && e.name == name).last();
    sections.iter().find_map(in_section).map(|entry| entry.value)
}
