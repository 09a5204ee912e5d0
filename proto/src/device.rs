//! Reading a device's profile.

use std::fmt;

use crate::{Device, Value, text};

/// An OpenCL version.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u8, pub u8);

impl Version {
    /// The first `major.minor` in a string such as "OpenCL C 1.2 PoCL".
    pub fn find(text: &str) -> Option<Self> {
        text.split_whitespace().find_map(|word| {
            let (major, minor) = word.split_once('.')?;
            Some(Self(major.parse().ok()?, minor.get(..1)?.parse().ok()?))
        })
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

impl Device {
    /// The answer to a query such as `CL_DEVICE_LOCAL_MEM_SIZE`, where the device gave one.
    pub fn get(&self, query: &str) -> Option<&Value> {
        self.properties.iter().find(|property| property.name == query)?.value.as_ref()
    }

    pub fn limit(&self, query: &str) -> Option<u64> {
        self.get(query).map(Value::number)
    }

    /// A string property, safe to print; empty where the device gave none.
    pub fn text(&self, query: &str) -> String {
        self.get(query).map(|value| text::line(value.bytes().trim_ascii())).unwrap_or_default()
    }

    pub fn name(&self) -> String {
        self.text("CL_DEVICE_NAME")
    }

    /// The name with the driver's, since two drivers may give a processor the same one.
    pub fn label(&self) -> String {
        format!("{} ({})", self.name(), text::line(self.driver.as_bytes()))
    }

    /// The number in the driver's version: `3.1` of "3.1+debian".
    pub fn driver_version(&self) -> String {
        let text = self.text("CL_DRIVER_VERSION");
        let from_number = text.trim_start_matches(|c: char| !c.is_ascii_digit());
        from_number.split(|c: char| !c.is_ascii_digit() && c != '.').next().unwrap_or_default().into()
    }

    /// The name of a driver that runs with variables or build options of its own: `pocl [-cl-opt-disable]`.
    pub fn driver_with_settings(name: &str, settings: &[String]) -> String {
        format!("{name} [{}]", settings.join(" "))
    }

    /// What stands between those brackets; empty for a driver that runs as it is.
    pub fn settings(&self) -> &str {
        self.driver.split_once(" [").map_or("", |(_, settings)| settings.strip_suffix(']').unwrap_or(settings))
    }

    /// The simulator, which checks kernels as it runs them, and is slow.
    pub fn is_oclgrind(&self) -> bool {
        self.name().starts_with("Oclgrind")
    }

    pub fn version(&self) -> Version {
        Version::find(&self.text("CL_DEVICE_VERSION")).unwrap_or(Version(1, 0))
    }

    pub fn has_extension(&self, name: &str) -> bool {
        let listed = self.get("CL_DEVICE_EXTENSIONS").map(Value::bytes).unwrap_or_default();
        listed.split(|&byte| byte == b' ').any(|word| word == name.as_bytes())
    }

    /// The same device under the same vendor's driver, whatever that driver's version.
    pub fn is_same_as(&self, other: &Self) -> bool {
        ["CL_PLATFORM_NAME", "CL_DEVICE_NAME"].iter().all(|query| self.get(query) == other.get(query))
    }

    /// The same, in the same version and with the same settings.
    pub fn runs_as(&self, other: &Self) -> bool {
        let has_same_version = self.get("CL_DRIVER_VERSION") == other.get("CL_DRIVER_VERSION");
        self.is_same_as(other) && has_same_version && self.settings() == other.settings()
    }
}
