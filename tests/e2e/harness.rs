//! Builds samples, runs cltrace as a user would, and reads what it printed.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

pub use serde_json::Value as Json;
use tempfile::TempDir;

pub const CLTRACE: &str = env!("CARGO_BIN_EXE_cltrace");
pub const DRIVERS: [&str; 4] = ["intel", "oclgrind", "pocl", "rusticl"];

pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Where `scripts/drivers` and `scripts/test` install things.
pub fn installed(path: &str) -> PathBuf {
    let home = std::env::var_os("OPENCL_DRIVERS").map(PathBuf::from);
    let path = home.unwrap_or_else(|| std::env::home_dir().unwrap().join(".cache/opencl-drivers")).join(path);
    assert!(path.exists(), "{} is missing: run scripts/test once", path.display());
    path
}

/// Builds a C file of the repository, once, and returns the result's path.
pub fn build(source: &str, flags: &[&str]) -> PathBuf {
    static BUILT: LazyLock<Mutex<HashMap<String, Arc<OnceLock<PathBuf>>>>> = LazyLock::new(Mutex::default);
    let key = format!("{source}{}", flags.concat()).replace(|c: char| !c.is_alphanumeric(), "_");
    let once = Arc::clone(BUILT.lock().unwrap().entry(key.clone()).or_default());
    let compile = || {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(key);
        std::fs::create_dir_all(&folder).unwrap();
        let program = folder.join(Path::new(source).file_stem().unwrap());
        let partial = folder.join(std::process::id().to_string());
        let mut cc = Command::new(if source.ends_with(".cpp") { "c++" } else { "cc" });
        cc.args(["-O1", "-I"]).arg(repository("samples")).arg(repository(source)).args(flags).arg("-o").arg(&partial);
        Ran::of(cc.args(["-Wl,--as-needed", "-lOpenCL", "-lm", "-lpthread"])).exits(0);
        std::fs::rename(partial, &program).unwrap();
        program
    };
    once.get_or_init(compile).clone()
}

/// `samples/NAME.c`, built.
pub fn sample(name: &str) -> PathBuf {
    build(&format!("samples/{name}.c"), &[])
}

/// An empty folder to work in.
pub struct Desk(TempDir);

impl Desk {
    pub fn new() -> Self {
        // Background jobs and `nohup` have these ignored, which every program here would inherit.
        for signal in [libc::SIGINT, libc::SIGHUP] {
            // SAFETY: no handler is involved.
            unsafe { libc::signal(signal, libc::SIG_DFL) };
        }
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// A command in this folder that sees one driver, or `all`.
    pub fn command(&self, driver: &str, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.0.path()).env("OCL_ICD_VENDORS", installed("icd").join(driver).join(""));
        command.env("RUSTICL_ENABLE", "llvmpipe").env_remove("OCL_ICD_FILENAMES");
        command
    }

    /// A command for cltrace that sees this folder of vendors, with Oclgrind's library hidden.
    pub fn without_oclgrind(&self, drivers: &str) -> Command {
        let library = std::fs::read_to_string(installed("icd/oclgrind/oclgrind.icd")).unwrap();
        let script = format!(r#"mount --bind /dev/null {} && exec "$0" "$@""#, library.trim());
        let mut command = self.command(drivers, "unshare");
        command.args(["-Urm", "sh", "-c", &script, CLTRACE]);
        command
    }

    /// A command for cltrace that finds no driver, registered or not.
    pub fn without_drivers(&self) -> Command {
        let script = r#"
            mount -t tmpfs none /etc/OpenCL/vendors
            for library in /usr/lib/*/libpocl.so.2 $(cat "$OCL_ICD_VENDORS/oclgrind.icd"); do
                mount --bind /dev/null "$library"
            done
            unset OCL_ICD_VENDORS VIRTUAL_ENV CONDA_PREFIX
            exec "$0" "$@""#;
        let mut command = self.command("all", "unshare");
        command.args(["-Urm", "sh", "-ec", script, CLTRACE]);
        command
    }

    /// Runs cltrace with all four drivers visible. The line is split as a shell would.
    pub fn cltrace(&self, line: &str) -> Ran {
        Ran::of(self.command("all", CLTRACE).args(shlex::split(line).unwrap()))
    }

    /// Captures the program on one driver, into `app.cltrace` unless `options` say otherwise.
    pub fn capture(&self, driver: &str, options: &str, program: impl AsRef<OsStr>, arguments: &[&str]) -> Ran {
        let mut command = self.command(driver, CLTRACE);
        let output: &[&str] = if options.contains("-o ") { &[] } else { &["-o", "app.cltrace"] };
        Ran::of(
            command
                .arg("capture")
                .args(output)
                .args(shlex::split(options).unwrap())
                .arg("--")
                .arg(program)
                .args(arguments),
        )
    }

    /// A desk with `app.cltrace`: `samples/NAME.c` captured on that driver, however it ended.
    pub fn with(name: &str, driver: &str) -> Self {
        let desk = Self::new();
        desk.capture(driver, "", sample(name), &[]).says("wrote app.cltrace");
        desk
    }
}

/// A command that has ended.
#[derive(Debug)]
pub struct Ran {
    /// As a shell has it: 128 plus the signal, where one ended it.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        Self {
            status: output.status.code().unwrap_or_else(|| 128 + output.status.signal().unwrap()),
            stdout: String::from_utf8_lossy(&output.stdout).into(),
            stderr: String::from_utf8_lossy(&output.stderr).into(),
        }
    }
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        command.output().unwrap_or_else(|error| panic!("{command:?}: {error}")).into()
    }

    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, status, "\n{}\n{}", self.stdout, self.stderr);
        self
    }

    /// Standard output has this text.
    #[track_caller]
    pub fn prints(self, text: &str) -> Self {
        assert!(self.stdout.contains(text), "no {text:?} in:\n{}\n{}", self.stdout, self.stderr);
        self
    }

    /// Standard error has this text.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "no {text:?} in:\n{}", self.stderr);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Json {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}:\n{}\n{}", self.stdout, self.stderr))
    }

    pub fn json_lines(&self) -> Vec<Json> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    #[track_caller]
    pub fn first_finding(&self) -> Json {
        let finding = self.json()["findings"][0].clone();
        assert!(finding.is_object(), "no finding in:\n{}\n{}", self.stdout, self.stderr);
        finding
    }
}
