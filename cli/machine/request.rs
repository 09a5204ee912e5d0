//! Takes a `D` apart: `[NAME=value]… DEVICE[:INDEX] [-OPTION]…`.

use std::path::Path;

#[derive(Debug, Default, PartialEq)]
pub struct Request {
    /// A number, a driver's name or path, or a part of a device's name.
    pub device: String,
    /// Among the devices of one driver.
    pub index: Option<usize>,
    /// Each as `NAME=value`.
    pub variables: Vec<String>,
    pub build_options: Vec<String>,
}

impl Request {
    pub fn parse(typed: &str) -> Self {
        let words = if Path::new(typed).exists() { Vec::new() } else { shlex::split(typed).unwrap_or_default() };
        let is_option = |word: &String| word.len() > 1 && word.starts_with('-');
        let (before, build_options) = words.split_at(words.iter().position(is_option).unwrap_or(words.len()));
        let (variables, name): (Vec<_>, Vec<_>) = before.iter().cloned().partition(|word| is_variable(word));
        let mut request =
            Self { device: name.join(" "), index: None, variables, build_options: build_options.to_vec() };
        if !request.has_settings() {
            request.device = typed.into();
        }
        // A shell leaves it as it is inside quotes.
        if let Some(rest) = request.device.strip_prefix("~/")
            && let Some(home) = std::env::home_dir()
        {
            request.device = home.join(rest).to_string_lossy().into();
        }
        if let Some((driver, index)) = request.device.rsplit_once(':')
            && let Ok(index) = index.parse()
        {
            (request.device, request.index) = (driver.into(), Some(index));
        }
        request
    }

    pub fn has_settings(&self) -> bool {
        !self.variables.is_empty() || !self.build_options.is_empty()
    }

    /// Its variables, quoted for a shell, and its build options.
    pub fn settings(&self) -> Vec<String> {
        let quoted = |word: &str| shlex::try_quote(word).unwrap_or_default().into_owned();
        let variables = self.variables.iter().filter_map(|entry| entry.split_once('='));
        variables.map(|(name, value)| format!("{name}={}", quoted(value))).chain(self.build_options.clone()).collect()
    }

    /// For a command whose output must fail without cltrace.
    pub fn refuse_build_options(name: &Option<String>) -> anyhow::Result<()> {
        anyhow::ensure!(
            name.as_deref().is_none_or(|name| Self::parse(name).build_options.is_empty()),
            "a device's build options would be missing from the test; put them into a trace first, with \
             `cltrace replay --device GOOD --build-options OPTIONS -o FILE`"
        );
        Ok(())
    }

    /// The driver's library or `.icd` file, if that is what it names.
    pub fn path(&self) -> Option<&Path> {
        let path = Path::new(&self.device);
        let file = path.file_name()?.to_str()?;
        let mut endings = file.rsplit('.').take(file.matches('.').count());
        let ending = endings.find(|ending| ending.parse::<u32>().is_err())?;
        if ["icd", "so", "dll", "dylib"].contains(&ending) { Some(path) } else { None }
    }
}

fn is_variable(word: &str) -> bool {
    let is_name = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    word.split_once('=').is_some_and(|(name, _)| is_name(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_and_build_options_are_told_from_the_device() {
        let request = Request::parse("POCL_DEVICES='basic pthread' 'my build/libpocl.so.2:1' -D N=4 -cl-opt-disable");
        assert_eq!((request.device.as_str(), request.index), ("my build/libpocl.so.2", Some(1)));
        assert_eq!(request.variables, ["POCL_DEVICES=basic pthread"]);
        assert_eq!(request.build_options, ["-D", "N=4", "-cl-opt-disable"]);
        assert!(request.path().is_some());
    }

    #[test]
    fn a_part_of_a_devices_name_stays_as_it_is() {
        for name in ["Radeon 550/550 Series", "Xeon(R)  CPU - v2", "it's", "pocl-7.1", "so", "gfx90a:xnack-"] {
            let request = Request::parse(name);
            assert_eq!(request, Request { device: name.into(), ..Request::default() });
            assert_eq!(request.path(), None);
        }
    }
}
