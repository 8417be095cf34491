//! Which machines a library runs on.

use std::collections::BTreeSet;
use std::path::Path;

use object::read::macho::{FatArch as _, MachOFatFile32};
use object::{Architecture, BinaryFormat, FileKind, Object as _};

use crate::plugins::library::{HOST, Os};
use crate::system::glibc::glibc_version;

/// The platform of an ACP plugin.
pub(super) const ANY: &str = "any";
const MACOS_UNIVERSAL: &str = "macos-universal";

/// The starts of the names of the libraries that every machine of a system has.
const SYSTEM_LIBRARIES: [&str; 21] = [
    "ld-linux",
    "libc.so.6",
    "libdl.so",
    "libgcc_s.so",
    "libm.so",
    "libpthread.so",
    "librt.so",
    "libutil.so",
    "/usr/lib/",
    "/system/library/",
    "advapi32.",
    "api-ms-win-",
    "bcrypt",
    "kernel32.",
    "msvcrt.",
    "ntdll.",
    "ole32.",
    "shell32.",
    "user32.",
    "userenv.",
    "ws2_32.",
];

fn name(os: Os, architecture: Architecture) -> String {
    let os = match os {
        Os::Linux => "linux",
        Os::Mac => "macos",
        Os::Windows => "windows",
    };
    format!("{os}-{architecture:?}").to_lowercase()
}

/// The platforms whose builds run here, the best first.
pub(super) fn of_host() -> Vec<String> {
    let universal = (HOST.os == Os::Mac).then_some(MACOS_UNIVERSAL);
    let general = universal.into_iter().chain([ANY]).map(str::to_owned);
    [name(HOST.os, HOST.architecture)].into_iter().chain(general).collect()
}

/// Why this machine's C library is too old for a build that needs this version, if it is.
pub(super) fn lacks_glibc(needed: &str) -> Option<String> {
    let has = glibc_version();
    has.is_none_or(|has| numbers(has) < numbers(needed))
        .then(|| format!("it needs glibc {needed}, and this machine has {}", has.unwrap_or("none")))
}

fn numbers(version: &str) -> Vec<u32> {
    version.split('.').map_while(|part| part.parse().ok()).collect()
}

/// What one library or program needs of a machine.
#[derive(Debug, Default)]
pub(super) struct Needs {
    pub platform: String,
    pub glibc: Option<String>,
    /// The libraries that it links to and that not every machine has.
    pub libraries: BTreeSet<String>,
}

impl Needs {
    /// It gives `None` for a file that holds no machine code.
    pub(super) fn of(bytes: &[u8]) -> Option<Self> {
        if FileKind::parse(bytes).ok()? == FileKind::MachOFat32 {
            let first = MachOFatFile32::parse(bytes).ok()?.arches().first()?.data(bytes).ok()?;
            return Some(Self { platform: MACOS_UNIVERSAL.into(), ..Self::of_one(first)? });
        }
        Self::of_one(bytes)
    }

    fn of_one(bytes: &[u8]) -> Option<Self> {
        let file = object::File::parse(bytes).ok()?;
        let os = match file.format() {
            BinaryFormat::Elf => Os::Linux,
            BinaryFormat::MachO => Os::Mac,
            BinaryFormat::Pe => Os::Windows,
            _ => return None,
        };
        let linked = file.import_libraries().into_iter().flatten().map_while(Result::ok);
        let linked = linked.map(|library| String::from_utf8_lossy(library.name()).into_owned());
        let is_everywhere = |name: &String| {
            SYSTEM_LIBRARIES.iter().any(|start| name.to_lowercase().starts_with(start))
        };
        let versions = match &file {
            object::File::Elf32(elf) => symbol_versions(elf),
            object::File::Elf64(elf) => symbol_versions(elf),
            _ => None,
        };
        let glibc = versions
            .into_iter()
            .flatten()
            .filter_map(|it| Some(it.strip_prefix("GLIBC_")?.to_owned()));
        Some(Self {
            platform: name(os, file.architecture()),
            glibc: glibc.filter(|it| !numbers(it).is_empty()).max_by_key(|it| numbers(it)),
            libraries: linked.filter(|name| !is_everywhere(name)).collect(),
        })
    }

    /// Adds what another file of the same plugin needs.
    pub(super) fn add(&mut self, other: Self) {
        self.glibc = self.glibc.take().into_iter().chain(other.glibc).max_by_key(|it| numbers(it));
        self.libraries.extend(other.libraries);
    }

    /// Notes that the plugin brings this file.
    pub(super) fn brings(&mut self, file: &Path) {
        let name = file.file_name().unwrap_or_default();
        self.libraries.retain(|needed| {
            !name.eq_ignore_ascii_case(needed.rsplit('/').next().unwrap_or_default())
        });
    }
}

/// The versions of symbols that an ELF file needs, such as `GLIBC_2.34`.
fn symbol_versions<Elf: object::read::elf::FileHeader>(
    elf: &object::read::elf::ElfFile<'_, Elf>,
) -> Option<Vec<String>> {
    let (endian, data, sections) = (elf.endian(), elf.data(), elf.elf_section_table());
    let (mut libraries, link) = sections.gnu_verneed(endian, data).ok()??;
    let (strings, mut versions) = (sections.strings(endian, data, link).ok()?, Vec::new());
    while let Some((_, mut needed)) = libraries.next().ok()? {
        while let Some(version) = needed.next().ok()? {
            versions
                .push(String::from_utf8_lossy(version.name(endian, strings).ok()?).into_owned());
        }
    }
    Some(versions)
}
