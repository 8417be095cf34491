//! New plugin projects. Those in Rust and C carry their own copy of the SDK.

mod name;

use std::borrow::Cow;
use std::io::{self, Write as _};
use std::path::{Path, PathBuf};
use std::{fs, path};

pub(crate) use name::Name;

use crate::ErrorCode;

/// The files of a standalone copy of the SDK, packed by `pack.rs`.
const SDK: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/sdk.rs"));

/// The versions that the SDK is tested with, also on its minimum Rust. Cargo keeps those that a
/// project needs and drops the rest at the first build.
const LOCK: &str = include_str!("../../../../Cargo.lock");

const WORKFLOW: (&str, &str) = (".github/workflows/ci.yml", include_str!("templates/ci.yml"));
const INSTALLER: (&str, &str) =
    (".github/install-tackroom.sh", include_str!("templates/install-tackroom.sh"));

const RUST: &[(&str, &str)] = &[
    WORKFLOW,
    INSTALLER,
    (".gitignore", "/target\n/check.xml\n"),
    ("Cargo.toml", include_str!("templates/rust/Cargo.toml.in")),
    ("README.md", include_str!("templates/rust/README.md")),
    ("ci.sh", include_str!("templates/rust/ci.sh")),
    ("src/lib.rs", include_str!("templates/rust/lib.rs")),
];

const C: &[(&str, &str)] = &[
    WORKFLOW,
    INSTALLER,
    (".gitignore", "*.so\n*.dylib\n*.dll\n/plugin_test\n/plugin_test.exe\n/check.xml\n"),
    ("Makefile", include_str!("templates/c/Makefile")),
    ("README.md", include_str!("templates/c/README.md")),
    ("ci.sh", include_str!("templates/c/ci.sh")),
    ("plugin.c", include_str!("templates/c/plugin.c")),
    ("plugin_test.c", include_str!("templates/c/plugin_test.c")),
];

const PYTHON: &[(&str, &str)] = &[
    WORKFLOW,
    INSTALLER,
    (".gitignore", "/vendor\n/.venv\n__pycache__\n/check.xml\n"),
    ("README.md", include_str!("templates/python/README.md")),
    ("agent.py", include_str!("templates/python/agent.py")),
    ("ci.sh", include_str!("templates/python/ci.sh")),
    ("host_tools.py", include_str!("templates/python/host_tools.py")),
    ("requirements-dev.txt", include_str!("templates/python/requirements-dev.txt")),
    ("requirements.txt", include_str!("templates/python/requirements.txt")),
    ("ruff.toml", include_str!("templates/python/ruff.toml")),
    ("tackroom-plugin.json", include_str!("templates/python/tackroom-plugin.json")),
    ("test_agent.py", include_str!("templates/python/test_agent.py")),
];

const TYPESCRIPT: &[(&str, &str)] = &[
    WORKFLOW,
    INSTALLER,
    (".gitignore", "/node_modules\n/dist\n/check.xml\n"),
    ("README.md", include_str!("templates/typescript/README.md")),
    ("ci.sh", include_str!("templates/typescript/ci.sh")),
    ("package.json", include_str!("templates/typescript/package.json")),
    ("src/agent.test.ts", include_str!("templates/typescript/agent.test.ts")),
    ("src/agent.ts", include_str!("templates/typescript/agent.ts")),
    ("src/host-tools.ts", include_str!("templates/typescript/host-tools.ts")),
    ("tackroom-plugin.json", include_str!("templates/typescript/tackroom-plugin.json")),
    ("tsconfig.json", include_str!("templates/typescript/tsconfig.json")),
];

#[derive(Debug, Clone, Copy, serde::Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Language {
    Rust,
    C,
    #[value(alias = "py")]
    Python,
    #[value(name = "typescript", alias = "ts")]
    TypeScript,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum ScaffoldError {
    #[error(
        "{0:?} makes no plugin id, which has 1 to 64 ASCII letters, digits, `.`, `_` and `-`; \
         choose another folder name, or give one with --id"
    )]
    BadName(String),
    #[error("{0:?} is a name of Tackroom's own; choose another folder name, or give one with --id")]
    Reserved(String),
    #[error("{} exists and is not an empty folder; name a new or an empty one", .0.display())]
    Occupied(PathBuf),
    #[error("cannot write {}: {}", .0.display(), .1)]
    Write(PathBuf, io::Error),
}

impl From<ScaffoldError> for crate::Error {
    fn from(error: ScaffoldError) -> Self {
        let failed = matches!(error, ScaffoldError::Write(..));
        Self::new(if failed { ErrorCode::WriteFailure } else { ErrorCode::InvalidRequest }, error)
    }
}

/// A file's path within the project, with `/` between its parts, and its text.
type File = (String, Cow<'static, str>);

/// The absolute form of `folder`. A final `.` or `..` is resolved, so that the path ends in a name.
pub(crate) fn locate(folder: &Path) -> Result<PathBuf, ScaffoldError> {
    let located = if folder.file_name().is_some() {
        path::absolute(folder)
    } else {
        dunce::canonicalize(folder)
    };
    located.map_err(|cause| ScaffoldError::Write(folder.to_owned(), cause))
}

/// Writes a project whose plugin, provider and harness are called `name`.
pub(crate) fn project(folder: &Path, name: &Name, language: Language) -> Result<(), ScaffoldError> {
    let (templates, sdk): (_, Vec<File>) = match language {
        Language::Rust => {
            (RUST, sdk_files("tackroom-sdk/").chain([("Cargo.lock".into(), LOCK.into())]).collect())
        }
        Language::C => {
            (C, sdk_files("").filter(|(path, _)| path.starts_with("include/")).collect())
        }
        Language::Python => (PYTHON, Vec::new()),
        Language::TypeScript => (TYPESCRIPT, Vec::new()),
    };
    let build_steps = match language {
        Language::Rust => include_str!("templates/rust/build.yml"),
        Language::C => include_str!("templates/c/build.yml"),
        Language::Python => include_str!("templates/python/build.yml"),
        Language::TypeScript => include_str!("templates/typescript/build.yml"),
    };
    let platforms = match language {
        Language::Rust | Language::C => {
            "The package has builds for Linux and Windows on x86-64, and for macOS on ARM. The Linux \
             build may need a glibc as new\nas the runner's. The step that packs it prints the version."
        }
        Language::Python => {
            "The package is the folder as it was built on Linux. The dependencies in `vendor` have \
             compiled parts, so it runs\nonly on Linux x86-64 with Python 3.11. `plugins install` \
             refuses it elsewhere, because its checks fail."
        }
        Language::TypeScript => {
            "The package is the folder as it was built on Linux. It runs on any system, unless you \
             add a compiled dependency."
        }
    };
    let fill = |template: &str| {
        let template = (template.replace("@BUILD@", build_steps.trim_end()))
            .replace("@PUBLISHING@", include_str!("templates/publishing.md").trim())
            .replace("@PLATFORMS@", platforms);
        // A checkout may have given the templates CRLF, which `sh` and `make` cannot read.
        (template.replace("\r\n", "\n").replace("@ID@", name.id()))
            .replace("@PACKAGE@", &name.package())
            .replace("@LIBRARY@", &name.library())
            .replace("@HOST@", env!("CARGO_PKG_VERSION"))
            .replace("@RUST@", env!("TACKROOM_SDK_RUST"))
    };
    let filled = templates.iter().map(|&(path, text)| (path.to_owned(), fill(text).into()));
    write(folder, &filled.chain(sdk).collect::<Vec<_>>())
}

/// Writes the SDK alone: the crate, its ABI crate and the header.
pub(crate) fn sdk(folder: &Path) -> Result<(), ScaffoldError> {
    write(folder, &sdk_files("").collect::<Vec<_>>())
}

fn sdk_files(prefix: &str) -> impl Iterator<Item = File> {
    SDK.iter().map(move |&(path, text)| (format!("{prefix}{path}"), text.into()))
}

/// Writes the files into a folder that is new, or empty apart from `.git`. It overwrites nothing.
fn write(folder: &Path, files: &[File]) -> Result<(), ScaffoldError> {
    let occupied = match fs::read_dir(folder) {
        Ok(entries) => entries.flatten().any(|entry| entry.file_name() != ".git"),
        Err(_) => folder.symlink_metadata().is_ok_and(|found| !found.is_dir()),
    };
    if occupied {
        return Err(ScaffoldError::Occupied(folder.to_owned()));
    }
    for (written, (path, text)) in files.iter().enumerate() {
        if let Err(cause) = create(&folder.join(path), text) {
            // Remove what was written, because a partial project would block the next try.
            let made = written + usize::from(cause.kind() != io::ErrorKind::AlreadyExists);
            files[..made].iter().for_each(|(path, _)| remove(folder, Path::new(path)));
            return Err(ScaffoldError::Write(folder.join(path), cause));
        }
    }
    Ok(())
}

fn create(file: &Path, text: &str) -> io::Result<()> {
    file.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::File::create_new(file)?.write_all(text.as_bytes())
}

/// Removes a file, and the folders within `folder` that this leaves empty, as far as it can.
fn remove(folder: &Path, file: &Path) {
    let _ = fs::remove_file(folder.join(file));
    for parent in file.ancestors().skip(1).filter(|parent| !parent.as_os_str().is_empty()) {
        let _ = fs::remove_dir(folder.join(parent));
    }
}
