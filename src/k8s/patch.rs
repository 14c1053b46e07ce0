//! Our writes. Each names the object's UID and touches only our own finalizer and fields.
//!
//! A UID in a patch is a precondition, because the API server refuses to change it. So is a `resourceVersion`.

use serde_json::{Value, json};

use crate::model::{
    Change, Failure, Meta, Operation, VolumeChange,
    names::{NODE_ID_ANNOTATION, ORPHANS_ANNOTATION, RECORD_ANNOTATION},
};

const JSON_PATCH: &str = "application/json-patch+json";
const MERGE: &str = "application/merge-patch+json";
/// Merges lists of finalizers where the others replace them.
const STRATEGIC: &str = "application/strategic-merge-patch+json";
const REMOVE_FINALIZERS: &str = "$deleteFromPrimitiveList/finalizers";

pub struct Patch {
    pub media_type: &'static str,
    pub subresource: &'static str,
    pub body: Value,
}

pub fn attachment(meta: &Meta, finalizer: &str, change: &Change) -> Patch {
    let version = meta.version.to_string();
    let mut metadata = json!({"uid": meta.uid.to_string(), "resourceVersion": version});
    let status = |media_type, body| Patch { media_type, subresource: "/status", body };
    match change {
        Change::PublishIntent { node_id, record } => {
            metadata["finalizers"] = json!([finalizer]);
            metadata["annotations"] = json!({NODE_ID_ANNOTATION: node_id});
            if let Some(record) = record {
                metadata["annotations"][RECORD_ANNOTATION] = record.to_json(&meta.uid).into();
            }
        }
        Change::RemoveFinalizer => metadata[REMOVE_FINALIZERS] = json!([finalizer]),
        // Only a JSON patch replaces a map whole, and takes a driver's key such as `$patch` for what it is.
        Change::Attached(context) => {
            let fields = [
                ("/metadata/uid", json!(meta.uid.to_string())),
                ("/metadata/resourceVersion", json!(version)),
                ("/status/attached", json!(true)),
                ("/status/attachmentMetadata", json!(context.0)),
                ("/status/attachError", Value::Null),
            ];
            let set = |(path, value)| json!({"op": "add", "path": path, "value": value});
            return status(JSON_PATCH, fields.into_iter().map(set).collect());
        }
        Change::Failed(failure) => return status(MERGE, json!({"metadata": metadata, "status": error(failure)})),
        Change::Detached => {
            let detached =
                json!({"attached": false, "attachmentMetadata": null, "attachError": null, "detachError": null});
            return status(MERGE, json!({"metadata": metadata, "status": detached}));
        }
    }
    of_metadata(metadata)
}

pub fn volume(meta: &Meta, finalizer: &str, change: &VolumeChange) -> Patch {
    let mut metadata = json!({"uid": meta.uid.to_string()});
    match change {
        VolumeChange::AddFinalizer => metadata["finalizers"] = json!([finalizer]),
        VolumeChange::RemoveFinalizer => {
            metadata[REMOVE_FINALIZERS] = json!([finalizer]);
            // A deletion is final, but a rolled-back migration may since have been resumed.
            if !meta.deleting {
                metadata["resourceVersion"] = meta.version.to_string().into();
            }
        }
        VolumeChange::SetOrphans(notes) => {
            metadata["resourceVersion"] = meta.version.to_string().into();
            metadata["annotations"] = json!({ORPHANS_ANNOTATION: notes.to_json()});
        }
    }
    of_metadata(metadata)
}

pub fn merge(body: Value) -> Patch {
    Patch { media_type: MERGE, subresource: "", body }
}

fn of_metadata(metadata: Value) -> Patch {
    Patch { media_type: STRATEGIC, subresource: "", body: json!({"metadata": metadata}) }
}

fn error(failure: &Failure) -> Value {
    let field = match failure.operation {
        Operation::Attach => "attachError",
        Operation::Detach => "detachError",
    };
    // Without a code, the null clears that of an earlier error.
    json!({field: {"time": now(), "message": failure.message, "errorCode": failure.code}})
}

pub fn now() -> String {
    format!("{:.0}", jiff::Timestamp::now())
}
