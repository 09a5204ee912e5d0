//! The parameters of a request.

use std::collections::HashMap;
use std::str::FromStr;

use anyhow::{Context, Result};

pub struct Query(HashMap<String, String>);

impl Query {
    pub fn new(text: &str) -> Self {
        Self(form_urlencoded::parse(text.as_bytes()).into_owned().collect())
    }

    /// An empty one counts as absent.
    pub fn text(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str).filter(|text| !text.is_empty())
    }

    pub fn optional<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        let parse = |text: &str| text.parse().ok().with_context(|| format!("`{text}` is no valid {name}"));
        self.text(name).map(parse).transpose()
    }

    pub fn get<T: FromStr>(&self, name: &str) -> Result<T> {
        self.optional(name)?.with_context(|| format!("the request lacks its {name}"))
    }
}
