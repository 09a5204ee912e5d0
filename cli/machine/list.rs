//! The devices of this machine and those that the user has made up, and the names that choose among them.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Result, anyhow, bail, ensure};
use cltrace_driver::registry::{self, Entry};
use cltrace_proto::Device;
use cltrace_proto::file::Trace;
use cltrace_replay::{Target, Trouble, Workshop};

use super::request::Request;

/// How to get at a device.
pub struct Place {
    /// Its driver has the name that output shows.
    pub target: Target,
    /// The driver's name without version and settings.
    family: String,
    pub variables: Vec<String>,
    pub build_options: Vec<String>,
    /// It is here only because the user has named it.
    is_made_up: bool,
}

#[derive(Default)]
pub struct List {
    pub devices: Vec<Device>,
    pub places: Vec<Place>,
    /// The drivers that gave no device.
    pub troubled: Vec<(Entry, Trouble)>,
    /// The devices that each path, and each name with settings, stands for; or why there are none.
    requested: HashMap<String, Result<Vec<usize>, String>>,
}

impl List {
    /// Unless `wants_all`, only the named drivers are loaded, provided that the names are all drivers'.
    pub fn new(workshop: &Workshop, names: &[String], wants_all: bool, expected: Option<&Trace>) -> Self {
        let requests: Vec<_> = names.iter().map(|name| Request::parse(name)).collect();
        let mut drivers = registry::all();
        let by_path: Vec<_> =
            requests.iter().filter_map(Request::path).map(|path| Entry::of_path(path).file()).collect();
        let is_named = |request: &Request, driver: &Entry| driver.name.eq_ignore_ascii_case(&request.device);
        let is_drivers =
            |request: &Request| request.path().is_some() || drivers.iter().any(|driver| is_named(request, driver));
        if !wants_all && !requests.is_empty() && requests.iter().all(is_drivers) {
            // Namesakes are kept together, since each one's name depends on the others.
            let is_wanted = |driver: &&Entry| {
                requests.iter().any(|request| is_named(request, driver)) || by_path.contains(&driver.file())
            };
            let wanted: Vec<_> = drivers.iter().filter(is_wanted).map(|driver| driver.name.clone()).collect();
            drivers.retain(|driver| wanted.contains(&driver.name));
        }
        let installed = drivers.len();
        for path in requests.iter().filter_map(Request::path).filter(|path| is_there(path)) {
            let driver = Entry::of_path(path);
            if drivers.iter().all(|known| known.file() != driver.file()) {
                drivers.push(driver);
            }
        }
        let mut list = Self::default();
        let probed = workshop.probe_all(&drivers, expected);
        for (position, (driver, result)) in drivers.into_iter().zip(probed).enumerate() {
            match result {
                Ok(devices) => _ = list.add(&driver, devices, &Request::default(), position >= installed),
                Err(trouble) => list.troubled.push((driver, trouble)),
            }
        }
        list.tell_builds_apart();
        for (name, request) in names.iter().zip(&requests) {
            if (request.has_settings() || request.path().is_some()) && !list.requested.contains_key(name) {
                let found = list.fulfil(workshop, request).map_err(|error| error.to_string());
                list.requested.insert(name.clone(), found);
            }
        }
        list
    }

    /// Returns the new devices' numbers.
    fn add(&mut self, driver: &Entry, devices: Vec<Device>, settings: &Request, is_made_up: bool) -> Vec<usize> {
        let first = self.devices.len();
        for (index, device) in devices.into_iter().enumerate() {
            self.devices.push(Device { driver: driver.name.clone(), ..device });
            self.places.push(Place {
                target: Target { driver: driver.clone(), index },
                family: driver.name.clone(),
                variables: settings.variables.clone(),
                build_options: settings.build_options.clone(),
                is_made_up,
            });
        }
        (first..self.devices.len()).collect()
    }

    /// Puts the version after the name of a driver that has namesakes or was named by its path. Where that
    /// is not enough, the folder that sets it apart follows: `pocl-7.1@patched`.
    fn tell_builds_apart(&mut self) {
        let mut names = Vec::new();
        for (place, device) in self.places.iter().zip(&self.devices) {
            let is_namesake =
                |other: &Place| !other.is_made_up && other.family == place.family && library(other) != library(place);
            let needs_version =
                self.places.iter().any(is_namesake) || (place.is_made_up && !place.family.ends_with(char::is_numeric));
            names.push(if needs_version { versioned(&place.family, device) } else { place.family.clone() });
        }
        for number in 0..names.len() {
            let own = library(&self.places[number]);
            let twins = (0..names.len())
                .filter(|&other| names[other] == names[number])
                .map(|other| library(&self.places[other]));
            let twins: Vec<_> = twins.filter(|&other| other != own).collect();
            let name = if twins.is_empty() {
                names[number].clone()
            } else {
                format!("{}@{}", names[number], own_part(own, &twins))
            };
            self.places[number].target.driver.name.clone_from(&name);
            self.devices[number].driver = name;
        }
    }

    /// The devices for a request with a path or with settings.
    fn fulfil(&mut self, workshop: &Workshop, request: &Request) -> Result<Vec<usize>> {
        let plain = self.plain_devices(request);
        if !request.has_settings() {
            return plain;
        }
        // The variables may be what the driver needs in order to show a device at all.
        let mut driver = match (&plain, self.troubled_driver(request)) {
            (Ok(found), _)
                if found.iter().all(|&one| library(&self.places[one]) == library(&self.places[found[0]])) =>
            {
                self.places[found[0]].target.driver.clone()
            }
            (Ok(found), _) => bail!("several drivers match `{}`; {}", request.device, self.choices_by_name(found)),
            (Err(_), Some((driver, _))) => driver.clone(),
            (Err(_), None) => return plain,
        };
        let is_whole_driver = request.path().is_some() || !self.of_driver(&request.device).is_empty();
        let index = plain.ok().filter(|_| !is_whole_driver).map(|found| self.places[found[0]].target.index);
        let devices = workshop.probe_with(&driver, &request.variables);
        driver.name = Device::driver_with_settings(&driver.name, &request.settings());
        let devices = devices.map_err(|trouble| anyhow!("cannot use the driver {}: {trouble}", driver.name))?;
        let mut added = self.add(&driver, devices, request, true);
        added.retain(|&one| index.is_none_or(|index| index == self.places[one].target.index));
        Ok(added)
    }

    fn troubled_driver(&self, request: &Request) -> Option<&(Entry, Trouble)> {
        let file = request.path().map(|path| Entry::of_path(path).file());
        self.troubled
            .iter()
            .find(|(driver, _)| driver.name.eq_ignore_ascii_case(&request.device) || file == Some(driver.file()))
    }

    /// The numbers of those without settings that pass the test.
    fn matching(&self, test: impl Fn(&Device, &Place) -> bool) -> Vec<usize> {
        let passes = |&number: &usize| {
            self.devices[number].settings().is_empty() && test(&self.devices[number], &self.places[number])
        };
        (0..self.devices.len()).filter(passes).collect()
    }

    fn of_driver(&self, name: &str) -> Vec<usize> {
        let exact = self.matching(|device, _| device.driver.eq_ignore_ascii_case(name));
        if !exact.is_empty() {
            return exact;
        }
        self.matching(|device, place| {
            (place.family.eq_ignore_ascii_case(name) && !place.is_made_up)
                || versioned(&place.family, device).eq_ignore_ascii_case(name)
        })
    }

    /// At least one, whatever the request's settings and index.
    fn plain_devices(&self, request: &Request) -> Result<Vec<usize>> {
        let name = &request.device;
        if let Ok(number) = name.parse::<usize>()
            && number < self.devices.len()
        {
            return Ok(vec![number]);
        }
        let mut found = match request.path() {
            Some(path) => {
                ensure!(is_there(path), "cannot use the driver {name}: there is no such file");
                let file = Entry::of_path(path).file();
                self.matching(|_, place| place.target.driver.file() == file)
            }
            None => self.of_driver(name),
        };
        if found.is_empty()
            && let Some((_, trouble)) = self.troubled_driver(request)
        {
            let more =
                if request.path().is_some() { "--verbose shows what it prints" } else { "`cltrace doctor` says more" };
            let more = if matches!(trouble, Trouble::Worker(_)) { String::new() } else { format!("; {more}") };
            bail!("cannot use the driver {name}: {trouble}{more}");
        }
        if found.is_empty() && !name.is_empty() && name.parse::<u8>().is_err() {
            found = self.matching(|device, _| device.label().to_lowercase().contains(&name.to_lowercase()));
        }
        ensure!(!found.is_empty(), "no device matches `{name}`; {}", self.choices());
        Ok(found)
    }

    /// All the devices that a `D` stands for: at least one.
    pub fn devices_named(&self, name: &str) -> Result<Vec<usize>> {
        let request = Request::parse(name);
        let mut found = match self.requested.get(name) {
            Some(found) => found.clone().map_err(anyhow::Error::msg)?,
            None => self.plain_devices(&request)?,
        };
        let count = found.len() as u64;
        found.retain(|&one| request.index.is_none_or(|index| index == self.places[one].target.index));
        ensure!(
            !found.is_empty(),
            "no device matches `{name}`: the driver has {}",
            cltrace_proto::text::count(count, "device")
        );
        Ok(found)
    }

    /// The number of the one device that a `D` names.
    pub fn select(&self, name: &str) -> Result<usize> {
        match self.devices_named(name)?[..] {
            [only] => Ok(only),
            ref several => bail!("several devices match `{name}`; {}", self.choices_by_name(several)),
        }
    }

    /// Whether some driver is another build or setting of one that programs use.
    pub fn has_variants(&self) -> bool {
        self.places.iter().any(|place| place.is_made_up || place.family != place.target.driver.name)
    }

    /// Whether a `D` names a driver, which may be broken or not yet built. Anything else that names no device is a mistake.
    pub fn names_driver(&self, name: &str) -> bool {
        let request = Request::parse(name);
        request.path().is_some()
            || self.troubled_driver(&request).is_some()
            || !self.of_driver(&request.device).is_empty()
    }

    /// Those that `all` stands for.
    pub fn installed(&self) -> Vec<usize> {
        self.matching(|_, place| !place.is_made_up)
    }

    /// The driver's name, and where that has several devices, which of them it is.
    pub fn short_name(&self, number: usize) -> String {
        let driver = &self.devices[number].driver;
        if self.devices.iter().filter(|device| device.driver == *driver).count() == 1 {
            return driver.clone();
        }
        let (name, settings) = driver.split_at(driver.find(" [").unwrap_or(driver.len()));
        format!("{name}:{}{settings}", self.places[number].target.index)
    }

    pub fn choices(&self) -> String {
        let listed: Vec<_> =
            self.installed().iter().map(|&number| format!("{number}: {}", self.devices[number].label())).collect();
        if listed.is_empty() {
            return "this machine has no OpenCL device; `cltrace doctor` says why".into();
        }
        format!("choose from {}", listed.join(", "))
    }

    /// Without numbers, which are those of `cltrace devices` only if every driver was loaded.
    fn choices_by_name(&self, numbers: &[usize]) -> String {
        let choice = |&number: &usize| format!("{} ({})", self.short_name(number), self.devices[number].name());
        format!("choose from {}", numbers.iter().map(choice).collect::<Vec<_>>().join(", "))
    }
}

fn library(place: &Place) -> &Path {
    Path::new(&place.target.driver.library)
}

/// A library's bare name is for the dynamic linker to find.
fn is_there(path: &Path) -> bool {
    path.exists() || (path.components().count() == 1 && path.extension() != Some("icd".as_ref()))
}

fn versioned(family: &str, device: &Device) -> String {
    format!("{family}-{}", device.driver_version())
}

/// The last part of a path that none of the others has, or else all of it.
fn own_part(path: &Path, others: &[&Path]) -> String {
    let is_own = |part: &&std::ffi::OsStr| others.iter().all(|other| other.iter().all(|theirs| theirs != *part));
    path.iter().rfind(is_own).unwrap_or(path.as_os_str()).to_string_lossy().into()
}
