//! Reads a library's exports as data, without running any of its code.

use std::path::Path;

use object::read::macho::{FatArch, MachOFatFile};
use object::{
    Architecture, ExportTarget, FileKind, NameOrOrdinal, Object, ObjectKind, ObjectSegment,
    ReadCache, ReadRef,
};

use super::{Refusal, files, manifest};

const MANIFEST: &str = "tackroom_manifest_";
const ENTRY: &str = "tackroom_entry_";
const MAX_EXPORTS: usize = 1_000_000;

/// The plugin in a library.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Library {
    /// The manifest's text.
    pub manifest: String,
    /// The entry's symbol, or why this host cannot call it.
    pub entry: Result<String, Refusal>,
    /// The file names of the libraries that it links to.
    pub needs: Vec<String>,
}

/// A family of operating systems, as far as a library's format tells.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Os {
    Linux,
    Windows,
    Mac,
}

impl Os {
    /// The system that a file name's extension stands for, if it is a library's.
    pub fn of_name(path: &Path) -> Option<Self> {
        match path.extension()?.to_str()?.to_ascii_lowercase().as_str() {
            "so" if HOST.os == Self::Mac => Some(Self::Mac),
            "so" => Some(Self::Linux),
            "dll" => Some(Self::Windows),
            "dylib" => Some(Self::Mac),
            _ => None,
        }
    }

    fn check(self, host: Self, evidence: &str) -> Result<(), Refusal> {
        let describe = |os| match os {
            Self::Linux => "ELF .so files for Linux",
            Self::Windows => "PE .dll files for Windows",
            Self::Mac => "Mach-O .dylib files for macOS",
        };
        (self == host).then_some(()).ok_or_else(|| Refusal::WrongOs {
            found: format!("its {evidence} is that of {}", describe(self)),
            expected: describe(host).to_owned(),
        })
    }
}

/// What a host can load.
#[derive(Debug, Clone, Copy)]
pub(super) struct Platform {
    pub os: Os,
    /// `Unknown` leaves the check to the system's loader.
    pub architecture: Architecture,
}

pub(super) const HOST: Platform = Platform {
    os: cfg_select! {
        windows => Os::Windows,
        target_vendor = "apple" => Os::Mac,
        _ => Os::Linux,
    },
    architecture: cfg_select! {
        target_arch = "x86_64" => Architecture::X86_64,
        target_arch = "aarch64" => Architecture::Aarch64,
        target_arch = "x86" => Architecture::I386,
        target_arch = "arm" => Architecture::Arm,
        target_arch = "riscv64" => Architecture::Riscv64,
        _ => Architecture::Unknown,
    },
};

impl Platform {
    fn check(self, os: Os, found: Architecture) -> Result<(), Refusal> {
        os.check(self.os, "format")?;
        if [found, Architecture::Unknown].contains(&self.architecture) {
            return Ok(());
        }
        let name = |architecture| format!("{architecture:?}").to_lowercase();
        Err(Refusal::WrongArchitecture { found: name(found), expected: name(self.architecture) })
    }
}

/// Reads the headers, exports and manifest of the file at `path`, and nothing else of it.
pub(super) fn read(path: &Path) -> Result<Library, Refusal> {
    let (file, _) = files::open(path)?;
    let data = ReadCache::new(file);
    let (offset, size) = match FileKind::parse(&data) {
        Ok(FileKind::MachOFat32) => slice::<object::macho::FatArch32>(&data)?,
        Ok(FileKind::MachOFat64) => slice::<object::macho::FatArch64>(&data)?,
        _ => (0, (&data).len().unwrap_or_default()),
    };
    let mut library = parse(data.range(offset, size), HOST)?;
    if let Some(named) = Os::of_name(path) {
        library.entry =
            library.entry.and_then(|entry| named.check(HOST.os, "name").map(|()| entry));
    }
    Ok(library)
}

/// The part of a universal binary that suits this machine, or else its first.
fn slice<Fat: FatArch>(data: &ReadCache<std::fs::File>) -> Result<(u64, u64), Refusal> {
    let parts = MachOFatFile::<Fat>::parse(data).map_err(damaged)?.arches();
    let part = parts.iter().find(|part| part.architecture() == HOST.architecture).or(parts.first());
    part.map(FatArch::file_range).ok_or_else(|| damaged("it holds no architecture"))
}

pub(super) fn parse<'a>(data: impl ReadRef<'a>, host: Platform) -> Result<Library, Refusal> {
    let os = match (FileKind::parse(data), data.read_bytes_at(0, 4)) {
        (Ok(FileKind::Elf32 | FileKind::Elf64), _) | (_, Ok(b"\x7fELF")) => Os::Linux,
        (Ok(FileKind::Pe32 | FileKind::Pe64), _) | (_, Ok([b'M', b'Z', ..])) => Os::Windows,
        (Ok(FileKind::MachO32 | FileKind::MachO64), _) => Os::Mac,
        _ if data.len() == Ok(0) => return Err(Refusal::NotALibrary("the file is empty")),
        _ => return Err(Refusal::NotALibrary("it has no ELF, PE or Mach-O header")),
    };
    let file = object::File::parse(data)
        .map_err(|error| os.check(host.os, "format").err().unwrap_or_else(|| damaged(error)))?;
    // A foreign library is still read, so that its refusal can carry the plugin's id.
    match (host.check(os, file.architecture()), plugin(&file, data, os)) {
        (Ok(()), read) => read,
        (Err(foreign), Ok(library)) => Ok(Library { entry: Err(foreign), ..library }),
        (Err(foreign), Err(_)) => Err(foreign),
    }
}

fn plugin<'a, R: ReadRef<'a>>(
    file: &object::File<'a, R>,
    data: R,
    os: Os,
) -> Result<Library, Refusal> {
    match file.kind() {
        ObjectKind::Relocatable => return Err(Refusal::NotALibrary("it is an object file")),
        ObjectKind::Executable => return Err(Refusal::NotALibrary("it is a program")),
        _ => {}
    }
    // The system's loader maps a truncated file without an error, and then crashes on first access.
    let length = data.len().unwrap_or_default();
    let ends = file.segments().map(|segment| segment.file_range());
    if let Some(end) = ends.map(|(at, size)| at.saturating_add(size)).find(|&end| end > length) {
        return Err(damaged(format!("it has {length} bytes and needs at least {end}")));
    }

    let (mut manifests, mut entries) = (Vec::new(), Vec::new());
    for export in file.exports().map_err(damaged)?.take(MAX_EXPORTS).flatten() {
        let (NameOrOrdinal::Name(symbol), ExportTarget::Address { address }) =
            (export.name(), export.target())
        else {
            continue;
        };
        let symbol = String::from_utf8_lossy(symbol);
        let symbol = symbol.strip_prefix('_').filter(|_| os == Os::Mac).unwrap_or(&symbol);
        if let Some(name) = symbol.strip_prefix(MANIFEST) {
            manifests.push((name.to_owned(), address));
        } else if symbol.starts_with(ENTRY) {
            entries.push(symbol.to_owned());
        }
    }
    manifests.sort();
    let (name, address) = match manifests.as_slice() {
        [] => return Err(Refusal::NoManifest),
        [only] => only,
        several => {
            let symbols = several.iter().map(|(name, _)| format!("{MANIFEST}{name}"));
            return Err(Refusal::SeveralManifests(symbols.collect()));
        }
    };
    let entry = format!("{ENTRY}{name}");
    let needs = file.import_libraries().into_iter().flatten().map_while(Result::ok);
    Ok(Library {
        manifest: text_at(file, data, *address)?,
        entry: if entries.contains(&entry) { Ok(entry) } else { Err(Refusal::MissingEntry(entry)) },
        needs: needs
            .filter_map(|needed| {
                Some(str::from_utf8(needed.name()).ok()?.rsplit('/').next()?.to_owned())
            })
            .collect(),
    })
}

fn text_at<'a, R: ReadRef<'a>>(
    file: &object::File<'a, R>,
    data: R,
    address: u64,
) -> Result<String, Refusal> {
    let bad = |problem: &str| Refusal::BadManifest(problem.to_owned());
    let not_text = || {
        bad("the symbol does not hold a JSON object; it must be a constant `char[]`, not a \
             pointer such as `const char *`")
    };
    let (offset, available) = file
        .segments()
        .find_map(|segment| {
            let (start, size) = segment.file_range();
            let within = address.checked_sub(segment.address()).filter(|&within| within < size)?;
            Some((start + within, size - within))
        })
        .ok_or_else(not_text)?;
    // Nearly every manifest ends within the first read.
    for size in [4096, manifest::MAX_BYTES] {
        let bytes = data.read_bytes_at(offset, available.min(size)).map_err(|()| not_text())?;
        let Ok(text) = std::ffi::CStr::from_bytes_until_nul(bytes) else { continue };
        // If the symbol is a pointer, its bytes can look like text by chance, but only like short
        // text.
        if text.count_bytes() < 8 && !matches!(text.to_bytes(), b"{}") {
            return Err(not_text());
        }
        return text.to_str().map(str::to_owned).map_err(|_| bad("it is not UTF-8"));
    }
    Err(bad("it does not end in a NUL byte within 256 KiB"))
}

fn damaged(cause: impl ToString) -> Refusal {
    Refusal::Truncated(cause.to_string())
}
