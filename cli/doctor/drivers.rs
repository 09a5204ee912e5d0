//! Loads each driver in a worker, and says why one fails.

use std::path::PathBuf;

use cltrace_analyze::Finding;
use cltrace_driver::registry::{self, Entry, Source};
use cltrace_proto::{Device, text};
use cltrace_replay::{Limits, Trouble, Workshop};

use super::{Report, shown, system};

/// What the last check needs to know.
pub struct Drivers {
    pub working: Option<Entry>,
    /// What that driver needs in order to show a device, as `NAME=value`.
    pub variable: Option<String>,
    /// Whether a program would die, or find no device, unless it is shown that one driver alone.
    pub needs_isolation: bool,
}

type Probed = (Entry, Result<Working, Trouble>);

struct Working {
    devices: Vec<Device>,
    /// The setting without which the driver shows no device, and that the user has not made.
    hidden_until: Option<String>,
}

fn probe(entry: &Entry, limits: &Limits) -> Result<Working, Trouble> {
    let workshop = Workshop::new(*limits).map_err(|error| Trouble::Worker(error.to_string()))?;
    let devices = workshop.probe(entry)?;
    Ok(Working { devices, hidden_until: workshop.enabling_variable(entry) })
}

fn probe_all(entries: Vec<Entry>, limits: &Limits) -> Vec<Probed> {
    std::thread::scope(|scope| {
        let mut threads = Vec::new();
        for entry in entries {
            threads.push(scope.spawn(move || {
                let result = probe(&entry, limits);
                (entry, result)
            }));
        }
        threads.into_iter().filter_map(|thread| thread.join().ok()).collect()
    })
}

pub fn examine(limits: &Limits, report: &mut Report) -> Drivers {
    let mut active = [registry::from_vendors(true, None), registry::from_filenames()].concat();
    active.retain(|entry| !shown(&entry.library).contains(registry::STAND_IN));
    active.sort_by(|a, b| a.name.cmp(&b.name));
    let others: Vec<_> = registry::all().into_iter().filter(|entry| !active.contains(entry)).collect();
    let count = active.len();
    let probed = probe_all([active, others].concat(), limits);
    let (active, others) = probed.split_at(count.min(probed.len()));

    let visible = active.iter().find(|(_, result)| result.as_ref().is_ok_and(|working| working.hidden_until.is_none()));
    let is_fatal = |result: &Result<_, _>| matches!(result, Err(Trouble::Crashed(_) | Trouble::Hung));
    // A driver that kills every program matters more than one that is merely absent.
    let (fatal, rest): (Vec<_>, Vec<_>) = active.iter().partition(|(_, result)| is_fatal(result));
    for (entry, result) in fatal.iter().copied().chain(rest) {
        match result {
            Ok(working) => report_devices(entry, working, visible.is_some(), report),
            // Distributions install Mesa's drivers whatever the hardware.
            Err(trouble @ Trouble::NoDevices(_)) if visible.is_some() && is_mesa(entry) => {
                report.note(diagnose(entry, trouble, limits));
            }
            Err(trouble) => report.problem(diagnose(entry, trouble, limits)),
        }
    }
    note_duplicates(active, report);
    for (entry, _) in others.iter().filter(|(_, result)| result.is_ok()) {
        report.note(unseen(entry));
    }
    if active.is_empty() {
        let finding = Finding::new("no-driver", "no driver is registered, so programs find no platform");
        let is_installed = others.iter().any(|(_, result)| result.is_ok());
        let hint = if is_installed { "the notes name drivers that work" } else { system::INSTALL_DRIVER };
        report.problem(finding.hint(hint));
    }
    let working = visible.or_else(|| probed.iter().find(|(_, result)| result.is_ok()));
    Drivers {
        variable: working.and_then(|(_, result)| result.as_ref().ok()?.hidden_until.clone()),
        working: working.map(|(entry, _)| entry.clone()),
        needs_isolation: visible.is_none() || !fatal.is_empty(),
    }
}

fn is_mesa(entry: &Entry) -> bool {
    ["RusticlOpenCL", "MesaOpenCL"].iter().any(|name| shown(&entry.library).contains(name))
}

fn report_devices(entry: &Entry, working: &Working, others_work: bool, report: &mut Report) {
    let names: Vec<_> =
        working.devices.iter().map(|device| format!("{}, OpenCL {}", device.name(), device.version())).collect();
    report.fine.push(format!("driver {}: {}", shown(&entry.name), names.join("; ")));
    if let Some(setting) = &working.hidden_until {
        let message = format!("driver `{}` hides its processor device from programs", shown(&entry.name));
        let finding = Finding::new("device-hidden", message).hint(format!("set {setting}"));
        if others_work { report.note(finding) } else { report.problem(finding) }
    }
}

fn note_duplicates(active: &[Probed], report: &mut Report) {
    let mut seen: Vec<(&Entry, PathBuf)> = Vec::new();
    for (entry, result) in active {
        if result.is_err() || !matches!(entry.source, Source::IcdFile(_)) {
            continue;
        }
        let Some(file) = system::find_library(&entry.library) else { continue };
        let Ok(file) = file.canonicalize() else { continue };
        if let Some((first, _)) = seen.iter().find(|(_, other)| *other == file) {
            let message = format!("{} and {} name the same library", origin(first), origin(entry));
            let hint = format!("some loaders list its platform twice; {}", removal(entry));
            report.note(Finding::new("driver-registered-twice", message).hint(hint));
        }
        seen.push((entry, file));
    }
}

/// A driver that works, but that no program will load.
fn unseen(entry: &Entry) -> Finding {
    let name = shown(&entry.name);
    let library = shown(&entry.library);
    if entry.source == Source::Unregistered {
        let message = format!("driver `{name}` is installed as {library}, but no .icd file names it");
        let hint =
            format!("cltrace can use it as it is; for other programs: {}", system::how_to_register(&name, &library));
        return Finding::new("driver-unregistered", message).hint(hint);
    }
    if registry::from_conda().contains(entry) {
        let message =
            format!("driver `{name}` is registered in {}, which only that environment's loader reads", origin(entry));
        return Finding::new("driver-shadowed", message)
            .hint("cltrace can use it as it is; a program needs `capture --device`");
    }
    let message =
        format!("driver `{name}` is registered in {}, but a variable leads the loader elsewhere", origin(entry));
    Finding::new("driver-shadowed", message).hint(format!("unset {} to see it", registry::VENDORS))
}

fn origin(entry: &Entry) -> String {
    match &entry.source {
        Source::IcdFile(path) => shown(path),
        Source::Variable(variable) => (*variable).into(),
        Source::Registry(key) => format!("the registry key {}", shown(key)),
        Source::System => "the system".into(),
        Source::Unregistered => "nothing".into(),
    }
}

fn removal(entry: &Entry) -> String {
    match &entry.source {
        Source::Variable(variable) => format!("take it out of {variable}"),
        Source::Registry(key) => format!("delete its value in {}", shown(key)),
        Source::System => "repair the system's OpenCL".into(),
        _ => format!("remove {}", origin(entry)),
    }
}

fn diagnose(entry: &Entry, trouble: &Trouble, limits: &Limits) -> Finding {
    let driver = format!("driver `{}` ({})", shown(&entry.name), shown(&entry.library));
    let said = |words: &str| text::line(words.trim().as_bytes());
    let replace = format!("update or reinstall the driver; until then, {}", removal(entry));
    match trouble {
        Trouble::Load(message) => diagnose_load(entry, &said(message)),
        Trouble::Crashed(how) => {
            Finding::new("driver-crashes", format!("{driver} crashes as it is loaded: {}", said(how)))
                .detail("the loader loads every driver, so this one kills every OpenCL program in its first call")
                .hint(replace)
        }
        Trouble::Hung => {
            let seconds = limits.timeout.as_secs_f64();
            Finding::new("driver-hangs", format!("{driver} hangs as it is loaded: no answer in {seconds} s"))
                .detail("the loader loads every driver, so this one stops every OpenCL program in its first call")
                .hint(replace)
        }
        Trouble::NoDevices(why) => {
            let message = format!("{driver} loads, but offers no device");
            let mut finding = Finding::new("driver-without-devices", message).detail(said(why));
            for name in ["POCL_DEVICES", "RUSTICL_ENABLE", "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"] {
                if let Some(value) = std::env::var_os(name) {
                    finding = finding.detail(format!("{name} is `{}`", shown(value)));
                }
            }
            let hint = "check that its hardware and kernel driver are there and that you may open the device; if not,";
            finding.hint(format!("{hint} {}", removal(entry)))
        }
        Trouble::Worker(why) => {
            Finding::new("driver-not-examined", format!("{driver} could not be tried: {}", said(why)))
                .hint("try again with --no-sandbox, and check that the folder for temporary files can be written")
        }
    }
}

fn diagnose_load(entry: &Entry, message: &str) -> Finding {
    let origin = origin(entry);
    let library = shown(&entry.library);
    let removal = removal(entry);
    if let Some(fault) = malformed(entry) {
        let hint = "write the library's name on its first line, with nothing else but one line feed";
        return Finding::new("icd-file-malformed", format!("{origin} {fault}")).hint(hint);
    }
    let file = system::find_library(&entry.library);
    let built_for = file.as_deref().and_then(system::architecture);
    let own = std::env::current_exe().ok().and_then(|path| system::architecture(&path));
    if let (Some(built_for), Some(own)) = (built_for, own)
        && built_for != own
    {
        let message = format!("{origin} names {library}, which is built for {built_for}; programs here are {own}");
        return Finding::new("driver-wrong-architecture", message)
            .hint(format!("install the {own} driver, or {removal}"));
    }
    let inspect = system::how_to_list_dependencies(&file.as_ref().map_or(library.clone(), shown));
    match system::not_found(message, &library) {
        Some(missing) if missing == library => {
            Finding::new("driver-library-missing", format!("{origin} names {library}, which is not there"))
                .hint(format!("reinstall the driver or give the library's full path; if the driver is gone, {removal}"))
        }
        Some(missing) => {
            let message = format!("{origin} names {library}, which needs {missing}, and that is not found");
            let hint = format!("install {missing}, or add its folder to {}; {inspect}", system::LIBRARY_PATH);
            Finding::new("driver-dependency-missing", message).hint(hint)
        }
        None if system::is_mismatch(message) => {
            let finding = format!("{origin} names {library}, which needs another version of a library than it gets");
            let hint = format!("look for an older copy of that library in {}; {inspect}", system::LIBRARY_PATH);
            Finding::new("driver-dependency-missing", finding).detail(message).hint(hint)
        }
        None => Finding::new("driver-unusable", format!("{origin} names {library}, which cannot be used as a driver"))
            .detail(message)
            .hint(format!("reinstall the driver, or {removal}")),
    }
}

fn malformed(entry: &Entry) -> Option<String> {
    let Source::IcdFile(path) = &entry.source else { return None };
    let name = entry.library.to_string_lossy();
    if let Err(error) = std::fs::read(path) {
        return Some(format!("cannot be read: {error}"));
    }
    let fault = if name.trim().is_empty() {
        "names no library"
    } else if name.ends_with('\r') {
        "has Windows line endings (CRLF), and loaders take the CR for part of the name"
    } else if name.starts_with('\u{feff}') {
        "starts with a byte order mark, which loaders take for part of the name"
    } else if name.trim() != name {
        "has white space round the library's name, which loaders take for part of it"
    } else {
        return None;
    };
    Some(fault.into())
}
