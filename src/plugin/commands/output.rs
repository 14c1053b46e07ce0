//! What the commands that report share.

use anyhow::Result;
use serde::Serialize;

use crate::plugin::{cli::DataFormat, terminal};

pub fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}

pub fn document(format: DataFormat, items: &[impl Serialize]) -> Result<String> {
    #[derive(Serialize)]
    struct Document<'a, T> {
        items: &'a [T],
    }

    match format {
        DataFormat::Json => terminal::json(&Document { items }),
        DataFormat::Yaml => terminal::yaml(&Document { items }),
    }
}
