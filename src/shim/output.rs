//! The parts of `rbd`'s output that programs read.

use serde_json::{Value, json};

use super::arguments::{Format, FormatOptions};
use crate::model::size;
use crate::v1;

pub fn info(image: &v1::Image, format: &FormatOptions) -> String {
    let bytes = image.size_bytes.unsigned_abs();
    let object_size = image.object_size_bytes.unsigned_abs().max(1);
    let objects = bytes.div_ceil(object_size);
    let order = object_size.ilog2();
    let mut json = json!({
        "name": image.name,
        "id": image.id,
        "size": bytes,
        "objects": objects,
        "order": order,
        "object_size": object_size,
        "snapshot_count": image.snapshot_count,
        "format": image.format,
        "features": image.features,
    });
    let mut lines = vec![
        format!("rbd image '{}':", image.name),
        // Kubernetes up to 1.13 reads the number between "size " and " MB in".
        format!("size {} MB in {objects} objects", bytes / size::MIB),
        format!("order {order} ({} objects)", size::human(object_size)),
        format!("snapshot_count: {}", image.snapshot_count),
        format!("id: {}", image.id),
        format!("format: {}", image.format),
        format!("features: {}", image.features.join(", ")),
    ];
    let created = image.create_time.and_then(|time| jiff::Timestamp::from_second(time.seconds).ok());
    let created = created
        .map(|time| time.to_zoned(jiff::tz::TimeZone::system()).strftime("%a %b %e %H:%M:%S %Y").to_string());
    for (name, value) in
        [("data_pool", image.data_pool.clone()), ("create_timestamp", created.unwrap_or_default())]
    {
        if !value.is_empty() {
            lines.push(format!("{name}: {value}"));
            json[name] = value.into();
        }
    }
    if let Some(v1::Parent { image: Some(parent), snapshot }) = &image.parent {
        let pool = format!("{}/{}", parent.pool, parent.namespace);
        lines.push(format!("parent: {}/{}@{snapshot}", pool.trim_end_matches('/'), parent.name));
        json["parent"] = json!({"pool": parent.pool, "pool_namespace": parent.namespace, "image": parent.name, "snapshot": snapshot});
    }
    choose(format, lines.join("\n\t") + "\n", &json)
}

pub fn status(image: &v1::Image, format: &FormatOptions) -> String {
    let line = |watcher: &v1::Watcher| {
        format!("\twatcher={} client.{} cookie={}\n", watcher.address, watcher.client_id, watcher.cookie)
    };
    let entry = |watcher: &v1::Watcher| json!({"address": watcher.address, "client": watcher.client_id, "cookie": watcher.cookie.parse::<u64>().ok()});
    let plain = match image.watchers.as_slice() {
        [] => "Watchers: none\n".into(),
        watchers => format!("Watchers:\n{}", watchers.iter().map(line).collect::<String>()),
    };
    choose(format, plain, &json!({"watchers": image.watchers.iter().map(entry).collect::<Value>()}))
}

pub fn names(images: &[v1::ListedImage], format: &FormatOptions) -> String {
    let names = || images.iter().map(|image| image.name.as_str());
    choose(format, names().flat_map(|name| [name, "\n"]).collect(), &names().collect())
}

fn choose(options: &FormatOptions, plain: String, json: &Value) -> String {
    match options.format {
        Format::Plain => plain,
        Format::Json if options.pretty_format => format!("{json:#}\n"),
        Format::Json => format!("{json}\n"),
    }
}
