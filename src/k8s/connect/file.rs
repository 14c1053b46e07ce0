//! Reads a kubeconfig as leniently as kubectl does. kube's reader refuses a repeated key, and a field that is null,
//! empty or absent where Go has a zero value, even in an entry that is not used.

use std::{fs, path::Path};

use anyhow::{Context, anyhow};
use kube::config::Kubeconfig;
use serde_json::Value;
use serde_saphyr::DuplicateKeyPolicy;

/// Errors say where the fault is and no more: the parsers' own messages quote the file, credentials included.
pub fn read(path: &Path) -> anyhow::Result<Kubeconfig> {
    let options = serde_saphyr::options! { duplicate_keys: DuplicateKeyPolicy::LastWins };
    let bytes = fs::read(path)?;
    let first = serde_saphyr::read_with_options(&mut bytes.as_slice(), options).next();
    let mut document = first.unwrap_or(Ok(serde_json::json!({}))).map_err(|error| match error.location() {
        Some(at) => anyhow!("not valid YAML at line {}, column {}", at.line(), at.column()),
        None => anyhow!("not valid YAML"),
    })?;
    document.as_object().context("not a kubeconfig")?;
    normalise(&mut document, "", path.parent().unwrap_or(path));
    serde_path_to_error::deserialize(document).map_err(|error| anyhow!("{:?} is not valid", error.path().to_string()))
}

/// Rewrites `value`, which is the field `key` or an item of it. Relative paths start at `dir`.
fn normalise(value: &mut Value, key: &str, dir: &Path) {
    match value {
        // This belongs to a plugin.
        _ if key == "extension" => {}
        Value::String(path) if names_a_file(key, path) => *path = dir.join(&*path).to_string_lossy().into_owned(),
        Value::Array(items) => {
            items.retain(|item| !item.is_null());
            items.iter_mut().for_each(|item| normalise(item, key, dir));
        }
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null() && field != "");
            fields.iter_mut().for_each(|(key, field)| normalise(field, key, dir));
            for required in required_fields(key) {
                fields.entry(*required).or_insert("".into());
            }
        }
        _ => {}
    }
}

fn names_a_file(key: &str, value: &str) -> bool {
    // A bare command is looked up in `PATH`.
    matches!(key, "certificate-authority" | "client-certificate" | "client-key" | "tokenFile")
        || (key == "command" && value.contains('/'))
}

fn required_fields(key: &str) -> &'static [&'static str] {
    match key {
        "clusters" | "contexts" | "users" | "auth-provider" => &["name"],
        "context" => &["cluster"],
        "env" => &["value"],
        "extensions" => &["name", "extension"],
        _ => &[],
    }
}

#[cfg(test)]
mod tests;
